"""The parameter types of a kernel, as the compiler sees them.

Typedefs, macros and templates make the text unreliable. So an empty kernel is instantiated over the parameter types,
and its mangled name is read back: `k(int, const float4 *)` gives
`wy_report<wy_list<wy_parameter<int, int, 4, 4>, wy_parameter<float4 const*, float4 const, 16, 16>>>`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from warpyard.core import DTYPES, Argument, CompileError, DType, Expr, Field, Guard, dtype, expr
from warpyard.core.arrays import MAX_ALIGNMENT

from ..toolchain.mangling import demangle

LABEL = "<kernel signature>"

# Every name has a prefix, since the user's macros are in force here.
_PRELUDE = f"""

#line 1 "{LABEL}"
%s
template <class... wy_T> __host__ __device__ void (*wy_plain_pointer(void (*)(wy_T...)))(wy_T...);
typedef decltype(wy_plain_pointer(%s)) wy_kernel;
"""

SAME_TYPES = "parameter types must be the same in every configuration"
_CHECK = """
template <class, class> struct wy_same { static const bool wy_holds = false; };
template <class wy_T> struct wy_same<wy_T, wy_T> { static const bool wy_holds = true; };
static_assert(wy_same<wy_kernel, void (*)(%s)>::wy_holds, "%s");
"""

_PROBE = """
template <class...> struct wy_list;
template <class, class, int, int> struct wy_parameter;
template <class wy_T, bool = __is_enum(wy_T)> struct wy_plain { typedef wy_T wy_type; };
template <class wy_T> struct wy_plain<wy_T, true> { typedef __underlying_type(wy_T) wy_type; };
template <class wy_T, class = void> struct wy_layout { static const int wy_size = 1, wy_align = 1; };
template <class wy_T> struct wy_layout<wy_T, decltype(void(sizeof(wy_T)))> {
    static const int wy_size = sizeof(wy_T), wy_align = alignof(wy_T);
};
template <class wy_T, class wy_E> struct wy_about {
    typedef wy_layout<wy_E> wy_L;
    typedef wy_parameter<wy_T, typename wy_plain<wy_E>::wy_type, wy_L::wy_size, wy_L::wy_align> wy_type;
};
template <class wy_T> struct wy_describe : wy_about<wy_T, wy_T> {};
template <class wy_T> struct wy_describe<wy_T *> : wy_about<wy_T *, wy_T> {};
template <class> struct wy_parameters;
template <class... wy_T> struct wy_parameters<void (*)(wy_T...)> {
    typedef wy_list<typename wy_describe<wy_T>::wy_type...> wy_type;
};
template <class> __global__ void wy_report() {}
"""

PROBE_ENTRY = "wy_report<wy_parameters<wy_kernel>::wy_type>"

_SCALARS: dict[str, DType] = {
    **{entry.c_name: entry for entry in DTYPES.values() if entry.c_name and entry.kind != "complex"},
    "char": DTYPES["int8"],
    "long long": DTYPES["int64"],
    "unsigned long long": DTYPES["uint64"],
    "__half_raw": DTYPES["float16"],
    "__nv_bfloat16_raw": DTYPES["bfloat16"],
    "c10::Half": DTYPES["float16"],
    "c10::BFloat16": DTYPES["bfloat16"],
}
_VECTOR_STEMS = {
    **{"char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64"},
    **{"uchar": "uint8", "ushort": "uint16", "uint": "uint32", "ulong": "uint64", "ulonglong": "uint64"},
    **{"dim": "uint32", "float": "float32", "double": "float64", "__half": "float16", "__nv_bfloat16": "bfloat16"},
}
_COMPLEX = {"float32": "complex64", "float64": "complex128"}

# torch's PackedTensorAccessor32 and 64, whose template has gained parameters over the releases.
_ACCESSOR = re.compile(
    r"[\w:]*GenericPackedTensorAccessor<(.*?>, )*?"
    r"(?P<element>[\w: ]+), (?P<rank>\d+)ul, [\w:]+PtrTraits, (?P<index>int|long)>"
)


@dataclass(frozen=True)
class CType:
    """`element`, `size` and `alignment` describe what a pointer points to, or else the type itself."""

    spelling: str
    element: str
    size: int
    alignment: int

    @property
    def is_pointer(self) -> bool:
        return self.spelling.endswith("*") or "(*)" in self.spelling

    @property
    def is_const(self) -> bool:
        return bool(re.search(r" const( volatile)?( \(\*\).*|\*)$", self.spelling))

    @property
    def passing(self) -> tuple[object, ...]:
        """All that matters to a launch. The compilers spell `int64_t` differently."""
        return self.is_pointer, self.is_const, self.size, self.array_types or self.element

    @property
    def scalar(self) -> DType | None:
        return _SCALARS.get(self._bare)

    @property
    def vector(self) -> tuple[DType, int] | None:
        """The type and number of the lanes of `float4`, `__half2` and the like."""
        match = re.fullmatch(r"(\w+?)([1-4])(_\d+a)?", self._bare)
        return (dtype(_VECTOR_STEMS[match[1]]), int(match[2])) if match and match[1] in _VECTOR_STEMS else None

    @property
    def _bare(self) -> str:
        return re.sub(r" (const|volatile)\b| ?\[\d+\]", "", self.element)

    @property
    def _complex_part(self) -> DType | None:
        match = re.fullmatch(r"[\w:]*\bcomplex<(float|double)>", self._bare)
        return dtype(_VECTOR_STEMS[match[1]]) if match else None

    @property
    def array_types(self) -> tuple[DType, ...]:
        """The element types of the arrays that may be passed for this pointer; none means any."""
        name = self._bare
        if name == "char":
            return DTYPES["int8"], DTYPES["uint8"]
        if self.scalar is not None:  # torch has few unsigned types, so its users keep such bits in signed arrays.
            signed = [dtype(self.scalar.name[1:])] if self.scalar.kind == "uint" else []
            return (self.scalar, *signed, *[DTYPES["bool"]] * (name == "unsigned char"))
        if self._complex_part is not None:
            return (dtype(_COMPLEX[self._complex_part.name]),)
        if self.vector is None:
            return ()
        lane, count = self.vector
        if lane.itemsize * count >= 16:  # Such a vector is mostly a way to move 16 bytes of anything.
            return (lane, *(other for other in DTYPES.values() if other != lane and other.host_name))
        return (lane, dtype(_COMPLEX[lane.name])) if count == 2 and lane.name in _COMPLEX else (lane,)

    def argument(self, name: str, length: Expr | None = None) -> Argument:
        """`length` counts what a pointer points to, which may be several elements of the array."""
        if self.is_pointer:
            held = self.array_types
            return Argument(
                name,
                "array",
                held[0].name if held else None,
                access="r" if self.is_const else "rw",
                also=tuple(other.name for other in held[1:]),
                raw=self._bare == "void",
                nullable=True,
                length=None if length is None or not held else _times(length, self.size // held[0].itemsize),
                c_type=self.spelling,
            )
        if self.scalar is not None:
            return Argument(name, "scalar", self.scalar.name, c_type=self.spelling)
        if (accessor := _ACCESSOR.fullmatch(self._bare)) and (element := _SCALARS.get(accessor["element"])):
            index, rank = _SCALARS[accessor["index"]], int(accessor["rank"])
            layout = (
                Field("sizes", index.name, 8, rank),
                Field("strides", index.name, 8 + rank * index.itemsize, rank),
            )
            members = (Field("data", "pointer", 0), *layout)
            return Argument(name, "struct", element.name, rank, size=self.size, c_type=self.spelling, fields=members)
        lane, count = self.vector or (self._complex_part or DTYPES["uint8"], 2 * bool(self._complex_part))
        names = ("real", "imag") if self._complex_part else "xyzw"
        fields = tuple(Field(names[at], lane.name, at * lane.itemsize) for at in range(count))
        return Argument(name, "struct", size=self.size, c_type=self.spelling, fields=fields)

    def guards(self, name: str, length: Expr | None) -> Iterator[Guard]:
        """What the array's element type does not already ensure."""
        held = self.array_types
        if self.is_pointer and self.alignment > (held[0].itemsize if held else 1):
            message = f"{name} is a {self.spelling}, so it must be aligned to {self.alignment} bytes"
            yield Guard(expr.alignment(name) >= min(self.alignment, MAX_ALIGNMENT), message)
        if length is not None and not held:
            enough = _bytes_in(name) >= _times(length, self.size)
            yield Guard(enough, f"{name} must hold {length} elements of {self.size} bytes")


def _times(length: Expr, factor: int) -> Expr:
    return length if factor == 1 else length * factor


def _bytes_in(name: str) -> Expr:
    width = expr.wrap(1)
    for bits in (16, 32, 64, 128):
        wide = expr.any_of(expr.dtype_of(name) == entry.name for entry in DTYPES.values() if entry.bits == bits)
        width = expr.ifelse(wide, bits // 8, width)
    return expr.numel(name) * width


def probe(alias: str, address: str) -> str:
    """Text to append to the source, so that `PROBE_ENTRY` names a kernel."""
    return _PRELUDE % (alias, address) + _PROBE


def check(alias: str, address: str, types: tuple[CType, ...]) -> str:
    """Text to append to the source. It stops a configuration whose parameters are not `types` from compiling."""
    spelled = ", ".join(entry.spelling for entry in types)
    return _PRELUDE % (alias, address) + ("" if "(anonymous" in spelled else _CHECK % (spelled, SAME_TYPES))


def read_types(symbol: str) -> tuple[CType, ...]:
    """The types in the mangled name of a probe."""
    types, name = [], demangle(symbol)
    if name is None:
        raise CompileError(f"the kernel's parameter types are too long or too many to be read back ({symbol[:80]}...)")
    for text in name.split("wy_parameter<")[1:]:
        spelling, element, size, alignment = _template_arguments(text)
        types.append(CType(spelling, element, int(size), int(alignment)))
    return tuple(types)


def _template_arguments(text: str) -> list[str]:
    """Splits the text after a `<` at the commas before its `>`."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if depth < 0:
            break
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]
