"""A kernel as a torch custom operator, which `torch.compile` keeps in its graph instead of tracing into."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpyard.core import Argument, ArgumentError, UnsupportedError, dtype

from . import devices
from .arrays import is_array
from .kernel import Kernel
from .launching import binding
from .prebuilt.artifact import LoadedKernel

_SCALAR_TYPES = {bool: "bool", int: "SymInt", float: "float", str: "str"}
_SCHEMA_WORDS = frozenset(
    """None True False and as assert break class continue def del elif else for from global if import in is lambda not
    or pass raise return self while with""".split()
)


@dataclass(frozen=True)
class _Slot:
    """One argument of the operator. A `keyword` one is passed to the kernel under that name."""

    name: str
    kind: str
    written: bool
    keyword: str | None = None


def register_torch_op(
    name: str, kernel: Kernel, /, *examples: Any, mutates: Collection[str] | None = None, **named_examples: Any
) -> Any:
    """Registers `kernel` as `torch.ops.NAMESPACE.NAME` for a `name` like `mine::scale`, and returns the operator.

    The operator takes arguments like the examples, which may be arrays or `ArraySpec`s and fix only which arguments
    are tensors. CUDA C++ kernels and loaded artifacts need none. It returns nothing, and writes the arrays that the
    kernel may write, or those that `mutates` names.
    """
    try:
        import torch
    except ImportError:
        raise UnsupportedError("register_torch_op needs torch, which is not installed") from None
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ArgumentError(f"an operator's name has the form namespace::name, unlike {name!r}")
    if examples or named_examples:
        slots = list(_slots_like(kernel, examples, named_examples))
    else:
        slots = [_Slot(entry.name, _kind(entry), entry.access != "r") for entry in _fixed_signature(kernel)]
    tensors = [slot for slot in slots if slot.kind.startswith("Tensor")]
    written = {slot.name for slot in tensors if slot.written} if mutates is None else set(mutates)
    if not written or not written <= {slot.name for slot in tensors}:
        arrays = ", ".join(slot.name for slot in tensors) or "it has none"
        raise ArgumentError(
            f"{name} must write at least one of its arrays ({arrays}), but mutates is {sorted(written)}"
        )

    labels: list[str] = []
    for slot in slots:
        label = re.sub(r"\W|^(?=\d)", "_", slot.name, flags=re.ASCII)
        while label in _SCHEMA_WORDS or label in labels:
            label += "_"
        labels.append(label)
    declared = [
        f"{slot.kind.replace('Tensor', f'Tensor(a{at}!)') if slot.name in written else slot.kind} {label}"
        for at, (slot, label) in enumerate(zip(slots, labels, strict=True))
    ]
    count, keywords = sum(slot.keyword is None for slot in slots), [slot.keyword for slot in slots if slot.keyword]

    def launch(*values: Any) -> None:
        kernel(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    mutated = [label for slot, label in zip(slots, labels, strict=True) if slot.name in written]
    # With the default, exact strides, Inductor fails an assertion when it must copy a written tensor of dynamic size.
    # Their order is enough: it keeps a contiguous tensor so, and each launch checks the strides that it gets.
    tags = [torch.Tag.needs_fixed_stride_order]
    schema = f"({', '.join(declared)}) -> ()"
    operator = torch.library.custom_op(name, launch, mutates_args=mutated, schema=schema, tags=tags)
    operator.register_fake(lambda *values: None)
    return operator


def _fixed_signature(kernel: Kernel) -> Sequence[Argument]:
    if isinstance(kernel, LoadedKernel):
        return kernel.artifact.signature
    if kernel.source.frontend != "cuda" or kernel.source.always_binds:
        raise ArgumentError(
            f"the arguments of {kernel.name} depend on the call, so pass examples of them after the kernel"
        )
    return kernel.source.specialise((), kernel.options.target or devices.named().target, True).signature


def _kind(entry: Argument) -> str:
    if entry.kind == "array":
        return "Tensor?" if entry.nullable or entry.raw else "Tensor"
    if entry.kind != "scalar":
        raise UnsupportedError(f"a torch operator cannot take {entry.name}, a {entry.kind}, without an example of it")
    return {"bool": "bool", "float": "float"}.get(dtype(entry.dtype).kind, "SymInt")


def _slots_like(kernel: Kernel, examples: Sequence[Any], named: Mapping[str, Any]) -> Iterator[_Slot]:
    call = kernel.offline_call(*examples, **named)
    bound = list(zip(call.signature, call.args, strict=True))
    for at, (keyword, value) in enumerate([*((None, value) for value in examples), *named.items()]):
        # `bind` may add and reorder arguments. One object may also stand for several, as one ArraySpec often does.
        same = [entry for entry, given in bound if given is value]
        own = [
            entry
            for entry in same
            if entry.name == keyword or (not keyword and at < len(bound) and entry is bound[at][0])
        ]
        entries = own or same
        label = keyword or (own[0].name if own else f"arg{at}")
        if is_array(value) or (value is None and own and own[0].kind == "array"):
            kind = _kind(own[0]) if own else "Tensor"
            yield _Slot(label, kind, not entries or any(entry.access != "r" for entry in entries), keyword)
        elif own and own[0].kind == "scalar":
            yield _Slot(label, _kind(own[0]), False, keyword)
        elif type(binding.plain(value)) in _SCALAR_TYPES:
            yield _Slot(label, _SCALAR_TYPES[type(binding.plain(value))], False, keyword)
        else:
            raise UnsupportedError(f"a torch operator cannot take {label}, which is a {type(value).__name__}")
