"""Rotates new queries and keys, and writes the keys and the values to a cache. A block has some heads of one token."""

# mypy: disable-error-code="valid-type, operator"

from dataclasses import dataclass
from typing import Any

from ...dtypes import DataType, float32, int32, int64, void_p
from ...program import GlobalTensor, RegisterTensor
from ...surface import Script
from ...utils import cdiv
from .form import Form, power_of_two
from .problem import Sequences


@dataclass(frozen=True)
class Rotation:
    """A field that holds a type is None if the call has no such array."""

    angles: DataType | None
    pairs: int
    interleaved: bool
    per_token: bool
    """The cosines and sines have a row for each new token, not for each position."""
    positions: DataType | None
    q_norm: DataType | None
    k_norm: DataType | None


class RotateAndAppend(Script):
    """Strides are named as in `AttentionScript`. The tokens of a paged call are the rows of a single batch."""

    stores_only_to = ("out", "k_cache", "v_cache")
    do_not_specialise = (
        *("lengths", "table", "starts", "positions", "k_scales", "v_scales", "k_scale_step", "v_scale_step"),
        *("count", "heads", "kv_heads", "q_length", "k_length", "pages", "angle_rows", "table_pitch"),
        *("length_step", "position_batch", "position_row"),
    )
    tuning_on_first_call = False

    def __init__(self, form: Form, rotation: Rotation, block_heads: int) -> None:
        super().__init__()
        self.form, self.rotation, self.block_heads = form, rotation, block_heads

    def __call__(
        self,
        q: void_p,
        k: void_p,
        v: void_p,
        out: void_p,
        k_cache: void_p,
        v_cache: void_p,
        cos: void_p,
        sin: void_p,
        lengths: void_p,
        table: void_p,
        starts: void_p,
        positions: void_p,
        q_norm: void_p,
        k_norm: void_p,
        k_scales: void_p,
        v_scales: void_p,
        eps: float32,
        weight_offset: float32,
        k_scale: float32,
        v_scale: float32,
        count: int32,
        heads: int32,
        kv_heads: int32,
        q_length: int32,
        k_length: int32,
        pages: int32,
        angle_rows: int32,
        table_pitch: int64,
        length_step: int64,
        k_scale_step: int32,
        v_scale_step: int32,
        position_batch: int64,
        position_row: int64,
        cos_batch: int64,
        cos_row: int64,
        sin_batch: int64,
        sin_row: int64,
        q_batch: int64,
        q_head: int64,
        q_row: int64,
        k_batch: int64,
        k_head: int64,
        k_row: int64,
        v_batch: int64,
        v_head: int64,
        v_row: int64,
        out_batch: int64,
        out_head: int64,
        out_row: int64,
        k_cache_batch: int64,
        k_cache_head: int64,
        k_cache_row: int64,
        v_cache_batch: int64,
        v_cache_head: int64,
        v_cache_row: int64,
    ) -> None:
        form, rotation, batches = self.form, self.rotation, 1 if self.form.page else count
        q_blocks, kv_blocks = cdiv(heads, self.block_heads), cdiv(kv_heads, self.block_heads)
        self.attrs.blocks, self.attrs.warps = [batches * q_length, q_blocks + 2 * kv_blocks], 4
        self.attrs.dependent_launch = form.dependent
        asking, new = [batches, q_length, heads], [batches, q_length, kv_heads]
        cached = [pages, form.page, kv_heads] if form.page else [count, k_length, kv_heads]
        batch, row = self.fast_divmod(self.blockIdx.x, max(q_length, 1))
        self.dependent.launch()
        self.dependent.wait()

        sequences = Sequences(form, count, q_length, k_length, 0, lengths, starts)
        sequence = sequences.holding(row) if form.page else batch
        begin, queries = sequences.rows(sequence)
        length = self.global_view(lengths, dtype=form.ranges, shape=[count], strides=[length_step])[sequence].item()
        slot = int32(min(max(length, 0), 2**31 - 1)) - queries + (row - begin)
        if row < begin or row >= begin + queries:
            slot = -1

        angles: Any = None
        if rotation.angles:
            at = int64(row if rotation.per_token else slot)
            if rotation.positions:
                apart = [position_batch, position_row]
                at = self.global_view(positions, dtype=rotation.positions, shape=asking[:2], strides=apart)[
                    batch, row
                ].item()
            shape, at_row = [batches, angle_rows, rotation.pairs], int32(min(max(at, -1), angle_rows))
            angles = [
                self.load_global(
                    self.global_view(pointer, dtype=rotation.angles, shape=shape, strides=[*apart, 1])[batch],
                    offsets=[at_row, 0],
                    shape=[1, power_of_two(rotation.pairs)],
                ).to(float32)
                for pointer, apart in ((cos, [cos_batch, cos_row]), (sin, [sin_batch, sin_row]))
            ]

        if self.blockIdx.y < q_blocks:
            source = self.array(q, form.dtype, asking, [q_batch, q_row, q_head])[batch, row]
            result = self.array(out, form.dtype, asking, [out_batch, out_row, out_head])[batch, row]
            norm = self.norm(q_norm, rotation.q_norm)
            self.move(source, result, self.blockIdx.y * self.block_heads, angles, norm, eps, weight_offset, None)
            return
        if slot < 0 or slot >= k_length:
            return
        place, within = int32(sequence), int32(slot)
        if form.page:
            shape = [count, k_length // form.page]
            listed = self.global_view(table, dtype=form.table, shape=shape, strides=[table_pitch, 1])
            entry = listed[sequence, slot // form.page].item()
            if entry < 0 or entry >= pages:
                return
            place, within = int32(entry), slot % form.page
        if self.blockIdx.y < q_blocks + kv_blocks:
            head = (self.blockIdx.y - q_blocks) * self.block_heads
            source = self.array(k, form.dtype, new, [k_batch, k_row, k_head])[batch, row]
            result = self.array(k_cache, form.stored, cached, [k_cache_batch, k_cache_row, k_cache_head])[place, within]
            scale = self.scale(k_scale, k_scales if form.k_scales else None, k_scale_step, kv_heads, head)
            self.move(source, result, head, angles, self.norm(k_norm, rotation.k_norm), eps, weight_offset, scale)
        else:
            head = (self.blockIdx.y - q_blocks - kv_blocks) * self.block_heads
            source = self.array(v, form.dtype, new, [v_batch, v_row, v_head])[batch, row]
            result = self.array(v_cache, form.stored, cached, [v_cache_batch, v_cache_row, v_cache_head])[place, within]
            scale = self.scale(v_scale, v_scales if form.v_scales else None, v_scale_step, kv_heads, head)
            self.move(source, result, head, None, None, eps, weight_offset, scale)

    def array(self, pointer: void_p, dtype: DataType, shape: list[Any], strides: list[Any]) -> GlobalTensor:
        return self.global_view(pointer, dtype=dtype, shape=[*shape, self.form.size], strides=[*strides, 1])

    def norm(self, pointer: void_p, dtype: DataType | None) -> GlobalTensor | None:
        return self.global_view(pointer, dtype=dtype, shape=[1, self.form.size]) if dtype else None

    def scale(self, number: float32, pointer: Any, step: int32, kv_heads: int32, head: int32) -> Any:
        if pointer is None:
            return number
        scales = self.global_view(pointer, dtype=float32, shape=[kv_heads, 1], strides=[step, 1])
        return self.load_global(scales, offsets=[head, 0], shape=[self.block_heads, 1])

    def move(
        self,
        source: GlobalTensor,
        result: GlobalTensor,
        head: int32,
        angles: Any,
        norm: GlobalTensor | None,
        eps: float32,
        offset: float32,
        scale: Any,
    ) -> None:
        """Heads are normalised, rotated, divided by the scale and rounded, each if the call wants it."""
        pairs = self.rotation.pairs if angles is not None else 0
        parts = self.split(source, head, self.block_heads, pairs)
        if norm is not None:
            squares = sum(self.sum(self.square(part), dim=1, keepdim=True) for part in parts)
            gain = self.rsqrt(squares / self.form.size + eps)
            weights = self.split(norm, 0, 1, pairs)
            parts = [part * gain * (weight + offset) for part, weight in zip(parts, weights, strict=True)]
        if pairs:
            (first, second, *rest), (cos, sin) = parts, angles
            parts = [first * cos - second * sin, second * cos + first * sin, *rest]
        if scale is not None:
            parts = [self.rounded(part, scale) for part in parts]
        if pairs and self.rotation.interleaved:
            joined = self.concat([self.unsqueeze(part, dim=2) for part in parts[:2]], dim=2)
            parts = [self.reshape(joined, [self.block_heads, 2 * joined.shape[1]]), *parts[2:]]
        for part, (begin, end) in zip(parts, self.runs(pairs), strict=True):
            self.store_global(result[:, begin:end], part.to(result.dtype), offsets=[head, 0])

    def rounded(self, part: RegisterTensor, scale: Any) -> RegisterTensor:
        """Values beyond an 8-bit type's range become its largest."""
        scaled = part * (1.0 / scale)
        if self.form.narrow is None:
            return scaled
        largest = float(self.form.narrow.max_value)
        return self.where(self.isnan(scaled), scaled, self.clip(scaled, -largest, largest))

    def runs(self, pairs: int) -> list[tuple[int, int]]:
        """The columns that are read and written together."""
        rotated = [(0, 2 * pairs)] if self.rotation.interleaved else [(0, pairs), (pairs, 2 * pairs)]
        return [(begin, end) for begin, end in [*rotated, (2 * pairs, self.form.size)] if begin < end]

    def split(self, array: GlobalTensor, row: int32, rows: int, pairs: int) -> list[RegisterTensor]:
        """The first and the second element of the pairs, if there are pairs, and the rest, if there is a rest."""
        parts = [
            self.load_global(array[:, begin:end], offsets=[row, 0], shape=[rows, power_of_two(end - begin)]).to(float32)
            for begin, end in self.runs(pairs)
        ]
        if pairs and self.rotation.interleaved:
            paired = self.reshape(parts[0], [rows, power_of_two(pairs), 2])
            return [paired[:, :, 0], paired[:, :, 1], *parts[1:]]
        return parts
