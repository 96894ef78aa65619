"""Triton functions that a generated module gets if it calls them."""

FUNCTIONS = {
    "carried": """
def carried(value):
    return value""",
    "zeros_as": """
def zeros_as(sample):
    return tl.zeros(sample.shape, tl.int64 if sample.dtype.is_ptr() else sample.dtype).to(sample.dtype)""",
    "ceiling_quotient": """
def ceiling_quotient(a, b):
    quotient = a // b
    rest = a - quotient * b
    return quotient + ((rest != 0) & ((rest < 0) == (b < 0))).to(quotient.dtype)""",
    # Triton's `atomic_cas` has no mask, so a masked lane swaps the array's first element for itself.
    "masked_cas": """
def masked_cas(first, pointer, old, new, mask=True, sem: tl.constexpr = None, scope: tl.constexpr = None):
    every = tl.full(pointer.shape, True, tl.int1)
    old = tl.where(every, old, old).to(pointer.dtype.element_ty)
    new = tl.where(every & mask, tl.cast(new, old.dtype), old)
    return tl.atomic_cas(tl.where(every & mask, pointer, first), old, new, sem, scope)""",
}
