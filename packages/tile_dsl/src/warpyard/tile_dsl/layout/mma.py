"""The register fragments of the tensor-core instructions, and their tilings over warps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from warpyard.tile_dsl import dtypes
from warpyard.tile_dsl.dtypes import DataType
from warpyard.tile_dsl.layout.indexing import LayoutOperationError, as_shape
from warpyard.tile_dsl.layout.register import RegisterLayout, column_local, local, replicated, spatial
from warpyard.tile_dsl.layout.reindex import permute

REGISTER_LIMIT = 224

MMA_TYPE_NAMES = {
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.tfloat32: "tf32",
    dtypes.float32: "f32",
    dtypes.float8_e4m3: "e4m3",
    dtypes.float8_e5m2: "e5m2",
    dtypes.int8: "s8",
    dtypes.uint8: "u8",
    dtypes.int32: "s32",
}


@dataclass(frozen=True)
class AtomicMmaConfig:
    """One `mma.sync` instruction and the fragments in which a warp holds its operands."""

    m: int
    n: int
    k: int
    operand_type: DataType
    acc_type: DataType

    @property
    def name(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}_{self.operand_type.short_name}_{self.acc_type.short_name}"

    @property
    def instruction(self) -> str:
        operand, acc = MMA_TYPE_NAMES[self.operand_type], MMA_TYPE_NAMES[self.acc_type]
        return f"mma.sync.aligned.m{self.m}n{self.n}k{self.k}.row.col.{acc}.{operand}.{operand}.{acc}"

    @property
    def la(self) -> RegisterLayout:
        per_word = 32 // self.operand_type.nbits
        return column_local(self.m // 8, self.k // (4 * per_word)).spatial(8, 4).local(1, per_word)

    @property
    def lb(self) -> RegisterLayout:
        per_word = 32 // self.operand_type.nbits
        return local(self.k // (4 * per_word), 1).column_spatial(4, 8).local(per_word, 1)

    @property
    def lc(self) -> RegisterLayout:
        return local(self.m // 8, 1).spatial(8, 4).local(1, 2)


class AtomicMmaConfigs:
    """`self.cuda.atomic_mma_configs`. The first atom listed for a pair of types is its default."""

    m16n8k16_f16_f32 = AtomicMmaConfig(16, 8, 16, dtypes.float16, dtypes.float32)
    m16n8k16_bf16_f32 = AtomicMmaConfig(16, 8, 16, dtypes.bfloat16, dtypes.float32)
    m16n8k16_f16_f16 = AtomicMmaConfig(16, 8, 16, dtypes.float16, dtypes.float16)
    m16n8k32_i8_i32 = AtomicMmaConfig(16, 8, 32, dtypes.int8, dtypes.int32)
    m16n8k16_i8_i32 = AtomicMmaConfig(16, 8, 16, dtypes.int8, dtypes.int32)
    m8n8k16_i8_i32 = AtomicMmaConfig(8, 8, 16, dtypes.int8, dtypes.int32)
    m16n8k32_u8_i32 = AtomicMmaConfig(16, 8, 32, dtypes.uint8, dtypes.int32)
    m16n8k8_tf32_f32 = AtomicMmaConfig(16, 8, 8, dtypes.tfloat32, dtypes.float32)
    m16n8k32_f8e4m3_f32 = AtomicMmaConfig(16, 8, 32, dtypes.float8_e4m3, dtypes.float32)
    m16n8k32_f8e5m2_f32 = AtomicMmaConfig(16, 8, 32, dtypes.float8_e5m2, dtypes.float32)

    @classmethod
    def all(cls) -> list[AtomicMmaConfig]:
        return [atom for atom in vars(cls).values() if isinstance(atom, AtomicMmaConfig)]

    @classmethod
    def from_dtypes(cls, operand_dtype: DataType, accumulator_dtype: DataType) -> AtomicMmaConfig:
        for atom in cls.all():
            if (atom.operand_type, atom.acc_type) == (operand_dtype, accumulator_dtype):
                return atom
        pairs = ", ".join(dict.fromkeys(f"{atom.operand_type} into {atom.acc_type}" for atom in cls.all()))
        raise LayoutOperationError(f"tensor cores do not multiply {operand_dtype} into {accumulator_dtype}: {pairs}")


@dataclass(frozen=True)
class MmaDotConfig:
    """A grid of warps, `warp_spatial`, in which each warp repeats the atom `warp_repeat` times along (m, n, k)."""

    atom: AtomicMmaConfig
    warp_spatial: tuple[int, ...]
    warp_repeat: tuple[int, ...]

    @property
    def m(self) -> int:
        return self.warp_spatial[0] * self.warp_repeat[0] * self.atom.m

    @property
    def n(self) -> int:
        return self.warp_spatial[1] * self.warp_repeat[1] * self.atom.n

    @property
    def k(self) -> int:
        return self.warp_repeat[2] * self.atom.k

    @property
    def num_warps(self) -> int:
        return self.warp_spatial[0] * self.warp_spatial[1]

    @property
    def operand_dtype(self) -> DataType:
        return self.atom.operand_type

    @property
    def accumulator_dtype(self) -> DataType:
        return self.atom.acc_type

    @property
    def la(self) -> RegisterLayout:
        (warps_m, warps_n), (m, _, k) = self.warp_spatial, self.warp_repeat
        return spatial(warps_m, 1) * replicated(m, k, num_workers=warps_n) * self.atom.la

    @property
    def lb(self) -> RegisterLayout:
        (warps_m, warps_n), (_, n, k) = self.warp_spatial, self.warp_repeat
        return replicated(num_workers=warps_m).spatial(1, warps_n).local(k, n) * self.atom.lb

    @property
    def lb_T(self) -> RegisterLayout:  # noqa: N802
        return permute(self.lb, [1, 0])

    @property
    def lc(self) -> RegisterLayout:
        return spatial(*self.warp_spatial).local(*self.warp_repeat[:2]) * self.atom.lc

    @property
    def registers(self) -> int:
        """The 32-bit registers that A, B and C take in each thread."""
        m, n = self.m // self.warp_spatial[0], self.n // self.warp_spatial[1]
        return ((m + n) * self.k * self.operand_dtype.nbits + m * n * self.accumulator_dtype.nbits) // (32 * 32)


def mma_dot_config(
    atomic_mma: AtomicMmaConfig, warp_spatial: Sequence[int], warp_repeat: Sequence[int]
) -> MmaDotConfig:
    if len(warp_spatial) != 2 or len(warp_repeat) != 3:
        raise LayoutOperationError(f"expected (Wm, Wn) and (Rm, Rn, Rk), not {warp_spatial} and {warp_repeat}")
    config = MmaDotConfig(atomic_mma, as_shape(warp_spatial), as_shape(warp_repeat))
    if config.registers >= REGISTER_LIMIT:
        raise LayoutOperationError(
            f"a {config.m} x {config.n} x {config.k} dot on {config.num_warps} warps needs {config.registers} "
            f"registers per thread, and must stay below {REGISTER_LIMIT}; use smaller tiles or more warps"
        )
    return config


def warp_splits(atom: AtomicMmaConfig, m: int, n: int, k: int, num_warps: int) -> list[MmaDotConfig]:
    """Every even split of a dot over the warps, those with the fewest registers first."""
    grids = [(rows, num_warps // rows) for rows in range(1, num_warps + 1) if num_warps % rows == 0]
    splits = [
        MmaDotConfig(atom, (rows, columns), (m // (rows * atom.m), n // (columns * atom.n), k // atom.k))
        for rows, columns in grids
        if m % (rows * atom.m) == n % (columns * atom.n) == k % atom.k == 0
    ]
    return sorted(splits, key=lambda split: split.registers)


@cache
def resolve_dot_config(
    operand_dtype: DataType,
    acc_dtype: DataType,
    *,
    m: int,
    n: int,
    k: int,
    num_warps: int | None = None,
    warp_m: int | None = None,
    warp_n: int | None = None,
) -> MmaDotConfig:
    """The even split needing the fewest registers. `warp_m` and `warp_n` fix the number of warps along an axis."""
    atom = AtomicMmaConfigs.from_dtypes(operand_dtype, acc_dtype)
    if num_warps is None:
        if warp_m is None or warp_n is None:
            raise LayoutOperationError("give num_warps, or both warp_m and warp_n")
        num_warps = warp_m * warp_n
    for split in warp_splits(atom, m, n, k, num_warps):
        if warp_m in (None, split.warp_spatial[0]) and warp_n in (None, split.warp_spatial[1]):
            return mma_dot_config(atom, split.warp_spatial, split.warp_repeat)
    raise LayoutOperationError(
        f"a {m} x {n} x {k} dot does not split into whole {atom.name} atoms on {num_warps} warps"
    )


def wgmma_accumulator_layout(m: int, n: int, warp_groups: int = 1) -> RegisterLayout:
    """In each 64-row band, warp w holds rows 16w to 16w + 15 as C atoms from left to right.

    Several warp groups take `m / warp_groups` consecutive rows each.
    """
    if m % (64 * warp_groups) or n % 8:
        raise LayoutOperationError(f"wgmma needs M a multiple of {64 * warp_groups} and N of 8, not {m} and {n}")
    bands = spatial(warp_groups, 1).local(m // (64 * warp_groups), 1)
    return bands.spatial(4, 1).local(1, n // 8) * AtomicMmaConfigs.m16n8k16_f16_f32.lc


def wgmma_operand_layout(m: int, k: int, dtype: DataType, warp_groups: int = 1) -> RegisterLayout:
    """The A operand in registers: the same bands, with A atoms from left to right."""
    step = 256 // dtype.nbits
    if m % (64 * warp_groups) or k % step:
        raise LayoutOperationError(f"wgmma needs M a multiple of {64 * warp_groups} and K of {step}, not {m} and {k}")
    bands = spatial(warp_groups, 1).local(m // (64 * warp_groups), 1)
    return bands.spatial(4, 1).local(1, k // step) * AtomicMmaConfig(16, 8, step, dtype, dtypes.float32).la
