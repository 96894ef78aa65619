"""Keeps the memory order of read-modify-write atomics, which LLVM's PTX back end drops."""

from __future__ import annotations

import re

_ORDERED = re.compile(
    r'^(?P<start>  .*= atomicrmw .*? )(?P<scope>syncscope\("\w*"\) )?(?P<order>acquire|release|acq_rel|seq_cst)'
    r"(?P<end>, align .*)$",
    re.MULTILINE,
)
# The fences before and after a relaxed atomic that give it each order, as in PTX's memory model.
_FENCES = {
    "acquire": (None, "acq_rel"),
    "release": ("acq_rel", None),
    "acq_rel": ("acq_rel", "acq_rel"),
    "seq_cst": ("seq_cst", "acq_rel"),
}


def with_fences(ir: str) -> str:
    def expand(match: re.Match[str]) -> str:
        scope = match["scope"] or ""
        before, after = (order and f"  fence {scope}{order}" for order in _FENCES[match["order"]])
        return "\n".join(filter(None, [before, f"{match['start']}{scope}monotonic{match['end']}", after]))

    return _ORDERED.sub(expand, ir)
