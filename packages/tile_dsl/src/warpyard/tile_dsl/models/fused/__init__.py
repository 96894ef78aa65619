"""A decoder made of fused operators, which stands in for the `forward` of a model where it can."""
