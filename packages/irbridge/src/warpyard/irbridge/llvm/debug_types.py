"""Source types, from the debug information of C, C++, Rust and Zig alike."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from .messages import Member
from .metadata import Metadata

# Types known by name: bfloat16 has no encoding of its own, and Rust has no stable 16-bit float.
_NAMED = {"__bf16": "bfloat16", "BF16": "bfloat16", "F16": "float16"}
_ENCODINGS = {
    "float": "float",
    "complex_float": "complex",
    "signed": "int",
    "signed_char": "int",
    "unsigned": "uint",
    "unsigned_char": "uint",
    "UTF": "uint",
}
_SCALARS = {"bool", "complex64", "complex128", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_POINTERS = ("pointer_type", "reference_type", "rvalue_reference_type")
_QUALIFIERS = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")


@dataclass(frozen=True)
class Shape:
    """A type with its typedefs and qualifiers peeled off. Sizes are bytes."""

    kind: Literal["scalar", "pointer", "array", "struct", "opaque"]
    spelling: str
    size: int = 0
    alignment: int = 1
    dtype: str | None = None
    const: bool = False
    element: Shape | None = None
    """Of an array or pointer."""
    counts: tuple[int, ...] = ()
    fields: tuple[tuple[str, int, Shape], ...] = ()
    """Name, offset and type."""

    def element_types(self) -> set[str | None]:
        """The scalar types that make it up; `None` stands for padding and for what is not understood."""
        if self.kind == "array" and self.element:
            return self.element.element_types()
        if self.kind == "struct":
            padded = sum(shape.size for _, _, shape in self.fields) != self.size
            return {None} if padded else {dtype for _, _, shape in self.fields for dtype in shape.element_types()}
        return {self.dtype}

    def members(self, path: str = "", offset: int = 0) -> Iterator[Member | None]:
        """The runs of scalars in it, with `None` for a part that is not understood."""
        element, count = (self.element, math.prod(self.counts)) if self.kind == "array" else (self, 1)
        if element and element.dtype:
            dtype = "pointer" if element.kind == "pointer" else element.dtype
            if dtype.startswith("complex"):
                dtype, count = f"float{element.size * 4}", 2 * count
            yield path or "value", dtype, offset, count
        elif element and self.kind == "array":
            for at in range(count):
                yield from element.members(f"{path}[{at}]", offset + at * element.size)
        elif self.kind == "struct":
            for name, start, shape in self.fields:
                yield from shape.members(f"{path}.{name}".lstrip("."), offset + start)
        else:
            yield None


def read(metadata: Metadata, node: str | None, behind_pointer: bool = False) -> Shape:
    """Pointers are followed one step only, so a type that points at itself ends."""
    fields, name = metadata.fields(node), metadata.name(node)
    tag, size = fields.get("tag", "").removeprefix("DW_TAG_"), int(fields.get("size", 0)) // 8
    alignment = int(fields.get("align", 0)) // 8
    if not fields or name in ("c_void", "anyopaque"):
        return Shape("opaque", name or "void")
    if size == 2 and (dtype := _NAMED.get(name.rpartition(".")[2])):
        return Shape("scalar", name, 2, 2, dtype)
    if metadata.kind(node) == "DIBasicType":
        encoding = fields.get("encoding", "").removeprefix("DW_ATE_")
        dtype = "bool" if encoding == "boolean" else f"{_ENCODINGS.get(encoding)}{size * 8}"
        if dtype not in _SCALARS:
            return Shape("opaque", name, size, max(size, 1))
        return Shape("scalar", name, size, size // 2 if encoding == "complex_float" else size, dtype)
    if tag in _QUALIFIERS or (tag == "enumeration_type" and "baseType" in fields):
        base = read(metadata, fields.get("baseType"), behind_pointer)
        if tag == "const_type":
            return replace(base, spelling=f"{base.spelling} const", const=True)
        return replace(base, spelling=name or base.spelling, alignment=alignment or base.alignment)
    if tag == "enumeration_type":
        return Shape("scalar", name, size, size, f"int{size * 8}")
    if tag in _POINTERS:
        return _pointer(metadata, fields, name, behind_pointer)
    if tag == "array_type":
        element = read(metadata, fields.get("baseType"), behind_pointer)
        bounds = [metadata.fields(item).get("count", "") for item in metadata.items(fields.get("elements"))]
        counts = tuple(int(bound) if bound.isdigit() else 0 for bound in bounds)
        alignment = size if "DIFlagVector" in fields.get("flags", "") else alignment or element.alignment
        spelling = name or element.spelling + "".join(f"[{count}]" for count in counts)
        return Shape("array", spelling, size, alignment, None, element.const, element, counts)
    return _composite(metadata, fields, name, size, alignment)


def _pointer(metadata: Metadata, fields: dict[str, str], name: str, behind_pointer: bool) -> Shape:
    if behind_pointer:
        return Shape("pointer", name or "void *", 8, 8, "uint64")
    element = read(metadata, fields.get("baseType"), behind_pointer=True)
    # Rust and Zig show constness in the name alone: `*const f32`, `&f32`, `[*]align(16) const f32`.
    if re.match(r"&(?!mut )|(\*|\[\*[^]]*\])(allowzero |align\(\S+\) |addrspace\(\S+\) )*const ", name):
        element = replace(element, const=True)
    return Shape("pointer", name or f"{element.spelling} *", 8, 8, "uint64", element=element)


def _composite(metadata: Metadata, fields: dict[str, str], name: str, size: int, alignment: int) -> Shape:
    # Rust wraps a pointer in these without changing how it is passed.
    if re.match(r"(NonNull<|Restrict<|Option<(&|core::ptr::non_null))", name) and size == 8:
        for holder in _holders(metadata, fields):
            if (inner := read(metadata, holder.get("baseType"))).kind == "pointer" and inner.element:
                const = inner.element.const and "NonNull<" not in name
                return replace(inner, spelling=name, element=replace(inner.element, const=const))
    members: list[tuple[str, int, Shape]] = []
    plain = fields.get("tag") != "DW_TAG_union_type"
    for item in metadata.items(fields.get("elements")):
        member = metadata.fields(item)
        flags = member.get("flags", "")
        if member.get("tag") in ("DW_TAG_member", "DW_TAG_inheritance") and "StaticMember" not in flags:
            shape = read(metadata, member.get("baseType"), behind_pointer=True)
            offset = int(member.get("offset", 0)) // 8
            members.append((metadata.name(item) or f"_{len(members)}", offset, shape))
            plain &= "BitField" not in flags
            natural = math.gcd(int(member.get("align", 0)) // 8 or shape.alignment, offset, size)  # Less if packed.
            alignment = alignment if "align" in fields else max(alignment, natural)
    if not plain or not members:
        return Shape("opaque", name or "struct", size, max(alignment, 1))
    return Shape("struct", name or "struct", size, max(alignment, 1), fields=tuple(members))


def _holders(metadata: Metadata, fields: dict[str, str]) -> list[dict[str, str]]:
    """Every member inside a composite, through the variants of a Rust enum."""
    found = []
    for item in metadata.items(fields.get("elements")):
        member = metadata.fields(item)
        found += [member, *_holders(metadata, member), *_holders(metadata, metadata.fields(member.get("baseType")))]
    return found
