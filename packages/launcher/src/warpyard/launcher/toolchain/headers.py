"""The headers that kernels may include: CUDA's, wherever they are installed, and stand-ins for the standard ones.

NVRTC has no standard library. The C headers are in `include/`; the C++ ones bring libcu++'s names into `std`.
"""

import functools
from pathlib import Path

_C_HEADERS = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string", "time")

_PREDICATES = """
    is_abstract is_arithmetic is_array is_assignable is_base_of is_class is_compound is_const is_constructible
    is_convertible is_copy_assignable is_copy_constructible is_default_constructible is_destructible is_empty is_enum
    is_floating_point is_function is_fundamental is_integral is_invocable is_lvalue_reference is_member_pointer
    is_move_assignable is_move_constructible is_null_pointer is_object is_pointer is_reference is_rvalue_reference
    is_same is_scalar is_signed is_standard_layout is_trivial is_trivially_copyable is_trivially_destructible is_union
    is_unsigned is_void is_volatile alignment_of conjunction disjunction extent negation rank
"""
_TRANSFORMS = """
    add_const add_cv add_lvalue_reference add_pointer add_rvalue_reference add_volatile aligned_storage common_type
    conditional decay enable_if invoke_result make_signed make_unsigned remove_all_extents remove_const remove_cv
    remove_cvref remove_extent remove_pointer remove_reference remove_volatile type_identity underlying_type
"""


def _with_suffix(names: str, suffix: str) -> str:
    return " ".join(f"{name} {name}{suffix}" for name in names.split())


# Names are listed one by one, since a using-directive would make `sqrt` ambiguous after `using namespace std`.
_FROM_LIBCUDACXX = {
    "array": "array get",
    "atomic": f"""
        atomic atomic_flag atomic_ref atomic_signal_fence atomic_thread_fence memory_order
        {" ".join(f"memory_order_{order}" for order in "relaxed consume acquire release acq_rel seq_cst".split())}
    """,
    "barrier": "barrier",
    "bit": """
        bit_cast bit_ceil bit_floor bit_width byteswap countl_one countl_zero countr_one countr_zero endian
        has_single_bit popcount rotl rotr
    """,
    "bitset": "bitset",
    "chrono": "",
    "complex": "complex arg conj imag norm polar real",
    "concepts": """
        convertible_to derived_from floating_point integral invocable same_as signed_integral unsigned_integral
    """,
    "expected": "expected unexpected",
    "functional": """
        bit_and bit_not bit_or bit_xor cref divides equal_to greater greater_equal identity invoke less less_equal
        logical_and logical_not logical_or minus modulus multiplies negate not_equal_to not_fn plus ref
        reference_wrapper
    """,
    "iterator": """
        advance begin bidirectional_iterator_tag distance end forward_iterator_tag input_iterator_tag iterator_traits
        next output_iterator_tag prev random_access_iterator_tag reverse_iterator size
    """,
    "latch": "latch",
    "limits": "float_round_style numeric_limits",
    "mdspan": "dextents dynamic_extent extents layout_left layout_right layout_stride mdspan",
    "memory": "addressof align assume_aligned destroy_at make_unique unique_ptr",
    "numbers": "",
    "numeric": """
        accumulate adjacent_difference exclusive_scan gcd inclusive_scan inner_product iota lcm midpoint partial_sum
        reduce transform_reduce
    """,
    "optional": "make_optional nullopt nullopt_t optional",
    "ranges": "",
    "ratio": "kilo mega micro milli nano ratio ratio_add ratio_divide ratio_multiply ratio_subtract",
    "semaphore": "binary_semaphore counting_semaphore",
    "source_location": "source_location",
    "span": "dynamic_extent span",
    "string_view": "basic_string_view string_view",
    "tuple": "apply get make_tuple tie tuple tuple_element_t tuple_size_v",
    "type_traits": f"""
        bool_constant false_type integral_constant true_type void_t
        {_with_suffix(_PREDICATES, "_v")} {_with_suffix(_TRANSFORMS, "_t")}
    """,
    "utility": """
        declval exchange get index_sequence index_sequence_for integer_sequence make_index_sequence
        make_integer_sequence make_pair pair swap
    """,
    "variant": "get get_if holds_alternative monostate variant visit",
    "version": "",
}
_NAMESPACES = ("chrono", "numbers", "ranges")
_CUB = ("block/block_*.cuh", "warp/warp_*.cuh", "thread/thread_[loresp]*.cuh", "util_ptx.cuh", "util_type.cuh")

IMPLICIT = "warpyard_implicit.h"
"""What nvcc gives a file that includes nothing."""


@functools.cache
def standard_headers() -> dict[str, str]:
    """The stand-ins that are not files, by name."""
    headers = {f"c{name}": f"#include <{name}.h>\n" for name in _C_HEADERS}
    headers["algorithm"] = "#include <warpyard_algorithm.h>\n"
    headers["initializer_list"] = "// Built into NVRTC.\n"
    for header, names in _FROM_LIBCUDACXX.items():
        declarations = "".join(f"using ::cuda::std::{name};\n" for name in names.split())
        declarations += f"namespace {header} = ::cuda::std::{header};\n" * (header in _NAMESPACES)
        headers[header] = f"#include <cuda/std/{header}>\nnamespace std {{\n{declarations}}}\n"
    headers["new"] = headers["stdbool.h"] = headers["initializer_list"]
    headers["memory.h"] = headers["cstring"]
    headers["inttypes.h"] = headers["cinttypes"] = headers["cstdint"]
    # Only the complex overloads of these: libcu++'s real ones would clash with NVRTC's.
    for name in ("abs", "cos", "exp", "log", "sin", "sqrt"):
        headers["complex"] += (
            f"namespace std {{ template <class _Tp> __device__ auto {name}(const complex<_Tp> &z) "
            f"{{ return ::cuda::std::{name}(z); }} }}\n"
        )
    return {name: f"#pragma once\n{text}" for name, text in headers.items()}


@functools.cache
def cub_umbrella() -> dict[str, str]:
    """CUB's own `cub.cuh` refuses NVRTC, since it also brings the algorithms that the host starts."""
    folders = [Path(directory, "cub") for directory in cuda_include_directories()]
    names = sorted({path.relative_to(cub) for cub in folders for pattern in _CUB for path in cub.glob(pattern)})
    text = "".join(f"#include <cub/{name}>\n" for name in names)
    return {"cub/cub.cuh": f"#pragma once\n#include <{IMPLICIT}>\n{text}"} if names else {}


@functools.cache
def cuda_include_directories() -> tuple[str, ...]:
    """The directories of CUDA's headers, in search order."""
    from cuda import pathfinder

    found = [pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
    # torch's wheels hold the runtime's headers without crt/, which mma.h needs; a toolkit has it.
    if not any(directory and Path(directory, "crt").is_dir() for directory in found):
        found.append(pathfinder.find_nvidia_header_directory("nvcc"))
    return tuple(dict.fromkeys(directory for directory in found if directory))


def include_directories() -> tuple[str, ...]:
    return (str(Path(__file__).with_name("include")), *cuda_include_directories())
