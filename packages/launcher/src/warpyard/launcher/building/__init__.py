"""From a source to its variants: the protocol that frontends implement, compile jobs, and their cache."""
