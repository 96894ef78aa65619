"""Finds races in shared memory, and its use before the wait or the fence that an asynchronous operation needs.

Each piece of memory remembers its last write, and the last read by each agent of `Clocks`.
"""

import numpy as np

from ..addresses import SHARED_START, SHIFTS
from ..batch import Batch
from ..errors import Fault
from ..types import U8, Array, split_bits
from .clocks import MBARRIER_AGENTS, Clocks, Rendezvous

_KINDS = (
    "store",
    "atomic or volatile store",
    "cp.async",
    "bulk copy",
    "bulk reduction",
    "st.async",
    "red.async",
    "try_cancel",
    "tcgen05.alloc",
)
_PLAIN, _STRONG, _BULK, _ALLOC = 0, 1, 3, 8
_IN_FLIGHT = 2**40

# A record of an access is one integer. From the top: time (reads only), PTX line, thread within the cluster, kind.
_THREAD_SHIFT, _LINE_SHIFT, _TIME_SHIFT = 4, 18, 40
_KIND_MASK, _THREAD_MASK, _LINE_MASK = 15, 2**14 - 1, 2**22 - 1


class SharedRaces:
    def __init__(self, wave: Batch, clocks: Clocks) -> None:
        self.wave, self.clocks = wave, clocks
        self.width, self.warps, self.seen = clocks.width, clocks.warps, clocks.seen
        self.granule = 16
        """Memory is tracked in pieces of this size, which shrinks to that of the smallest access."""
        pieces = wave.blocks * wave.launch.shared_stride // self.granule
        self.write_time, self.write_agent, self.write_record = np.zeros((3, pieces), np.int64)
        self.authors = np.zeros(pieces, np.uint32)
        """A bit for each warp that stored the present bytes. When there are several, each may read them back."""
        self.reads = np.zeros((pieces, 0), np.int64)
        self.readers = np.zeros(0, np.int64)
        self._column = np.full(self.seen.shape[1], -1)
        self._mbarrier_agents: dict[int, int] = {}
        self._landings = 0
        self._allocates = False

    # Accesses. `ids` has a lane for each place, or one lane for all.

    def read(self, ids: Array, places: Array, size: int, strong: bool = False) -> None:
        pieces = self._pieces(places, size)
        warps = ids >> 5
        if strong:
            self.clocks.read_flag(ids)
        self._check_read(ids, pieces, strong, "read")
        agents = warps % self.warps
        self._note_read(ids, pieces, agents, self.clocks.now(), _BULK if self._is_allocation(pieces) else strong)

    def note_allocation(self, places: Array) -> None:
        """Triton has the copy engine overwrite the word that `tcgen05.alloc` wrote, with no proxy fence."""
        self._allocates, pieces = True, self._pieces(places, 4)
        self.write_record[pieces] |= _ALLOC

    def _is_allocation(self, pieces: Array) -> bool:
        return self._allocates and bool((self.write_record[pieces] & _KIND_MASK == _ALLOC).all())

    def write(
        self, ids: Array, places: Array, size: int, values: tuple[Array, Array] | None, strong: bool = False
    ) -> None:
        """`values` are the old and the new. Threads that store the same bytes to one place do not race."""
        pieces = self._pieces(places, size)
        replicated = np.zeros(pieces.shape, bool)
        if values is not None:
            old, new = (split_bits(each, U8) for each in values)
            replicated = (old == new).reshape(*pieces.shape, -1).all(axis=2) & (self.write_time[pieces] != _IN_FLIGHT)
        replicated = self._check_write(ids, pieces, strong, "wrote", replicated)
        earlier, own = self.authors[pieces] * replicated, self._author_bits(ids)
        warps = ids >> 5
        agents = warps % self.warps
        records = self._record(ids, _STRONG if strong else _PLAIN, self.wave.line)
        self._note_write(pieces, records, agents, self.clocks.now())
        self.authors[pieces] = earlier | own
        if values is not None and not strong and (self.write_record[pieces[:, 0]] != records).any():
            np.bitwise_or.at(self.authors, pieces, np.broadcast_to(own, pieces.shape))
            order = np.argsort(places, kind="stable")
            clash = (np.diff(places[order]) == 0) & (new[order][1:] != new[order][:-1]).any(axis=1)
            if clash.any():
                first, second = order[clash.argmax() :][:2]
                problem = "in a race with a store of another value by {}"
                raise self._report("race", "wrote", ids[second], pieces[second, 0], problem, records[first])

    def start_copy(self, ids: Array, places: Array, size: int, kind: str) -> None:
        pieces = self._pieces(places, size)
        repeated = None
        if kind == "cp.async":  # replicated lanes copy the same bytes
            earlier = self.write_record[pieces]
            other_thread = earlier >> _THREAD_SHIFT & _THREAD_MASK != (ids % self.width)[:, None]
            repeated = other_thread & (earlier >> _LINE_SHIFT == self.wave.line)
        elif kind in ("bulk reduction", "red.async"):
            repeated = self.write_record[pieces] & _KIND_MASK == _KINDS.index(kind)
        self._check_write(ids, pieces, False, f"started a {kind} into", repeated)
        if kind.startswith("bulk"):
            self._check_fenced(ids, pieces, f"started a {kind} into")
            self._check_reads_fenced(ids, pieces, f"started a {kind} into")
        self._note_write(pieces, self._record(ids, _KINDS.index(kind), self.wave.line), 0, _IN_FLIGHT)

    def land_copy(self, ids: Array, places: Array, size: int, kind: str, line: int, barrier: Rendezvous | None) -> None:
        pieces, records = self._pieces(places, size), self._record(ids, _KINDS.index(kind), line)
        if barrier is None:
            agents = (ids >> 5) % self.warps
            self._note_write(pieces, records, agents, self.clocks.now())
            return
        key = barrier.place % (self.wave.launch.shared_stride * self.wave.launch.cluster_size)
        agent = (
            self.clocks.first_mbarrier
            + self._mbarrier_agents.setdefault(key, len(self._mbarrier_agents)) % MBARRIER_AGENTS
        )
        self._landings += 1
        self._note_write(pieces, records, agent, self._landings)
        barrier.gathered = np.zeros_like(self.seen[0]) if barrier.gathered is None else barrier.gathered.copy()
        barrier.gathered[agent] = self._landings

    def start_bulk_read(self, lane: int, places: Array, serial: int) -> None:
        ids, pieces = np.array([lane]), self._pieces(places, 16)
        self._check_read(ids, pieces, False, "started a bulk copy from")
        self._check_fenced(ids, pieces, "started a bulk copy from")
        self._note_read(ids, pieces, self.clocks.first_bulk + (ids >> 5) % self.warps, np.array([serial]), False)

    def read_for_other_block(self, ids: Array, places: Array) -> None:
        """A bulk copy between blocks, which the emulator reads at once."""
        pieces, agents = self._pieces(places, 16), (ids >> 5) % self.warps
        self._check_read(ids, pieces, False, "read")
        self._note_read(ids, pieces, agents, self.clocks.now(), _BULK)
        self.clocks.tick(ids >> 5)

    def finish_bulk_read(self, lane: int, serial: int) -> None:
        at = lane >> 5, self.clocks.first_bulk + (lane >> 5) % self.warps
        self.seen[at] = max(self.seen[at], serial)

    def _warpgroup_agents(self, warps: Array) -> Array:
        return self.clocks.first_tensor + warps % self.warps - warps % (self.wave.stride // 32) % 4

    def start_wgmma_read(self, leaders: Array, places: Array, groups: Array) -> None:
        """`places` has a row for each warpgroup, whose first lane and commit group are given."""
        ids, pieces = leaders.repeat(places.shape[1]), self._pieces(places.reshape(-1), 16)
        self._check_read(ids, pieces, False, "started a wgmma that reads")
        self._check_fenced(ids, pieces, "started a wgmma that reads")
        self._note_read(ids, pieces, self._warpgroup_agents(ids >> 5), groups.repeat(places.shape[1]), False)

    def start_tensor_read(self, ids: Array, places: Array, action: str) -> None:
        """One thread's `tcgen05.mma` or `tcgen05.cp`."""
        pieces = self._pieces(places, 16)
        self._check_read(ids, pieces, False, action)
        self._check_fenced(ids, pieces, action)
        self._note_read(ids, pieces, self.clocks.first_tensor + (ids >> 5) % self.warps, self.clocks.now(), False)

    def finish_wgmma_reads(self, warps: Array, groups: Array) -> None:
        at = warps, self._warpgroup_agents(warps)
        self.seen[at] = np.maximum(self.seen[at], groups)

    # Shadow memory

    def _pieces(self, places: Array, size: int) -> Array:
        if size < self.granule:
            factor, self.granule = self.granule // size, size
            for name in ("write_time", "write_agent", "write_record", "authors", "reads"):
                setattr(self, name, getattr(self, name).repeat(factor, axis=0))
        return (places >> SHIFTS[self.granule])[:, None] + np.arange(size // self.granule)

    def _record(self, ids: Array, kind: int, line: int) -> Array:
        return line << _LINE_SHIFT | ids % self.width << _THREAD_SHIFT | kind

    def _author_bits(self, ids: Array) -> Array:
        return (1 << (ids % self.wave.stride >> 5)).astype(np.uint32)[:, None]

    def _note_write(self, pieces: Array, records: Array, agents: Array | int, times: Array | int) -> None:
        for shadow, value in ((self.write_record, records), (self.write_agent, agents), (self.write_time, times)):
            shadow[pieces] = np.reshape(value, (-1, 1))
        self.authors[pieces] = 0

    def _note_read(self, ids: Array, pieces: Array, agents: Array, times: Array | int, kind: int) -> None:
        if (unknown := self._column[agents] < 0).any():
            self.readers = np.concatenate([self.readers, np.unique(agents[unknown])])
            self._column[self.readers] = np.arange(len(self.readers))
            self.reads = np.pad(self.reads, ((0, 0), (0, len(self.readers) - self.reads.shape[1])))
        records = times << _TIME_SHIFT | self._record(ids, int(kind), self.wave.line)
        self.reads[pieces, self._column[agents][:, None]] = records[:, None]

    def _unordered_writes(self, ids: Array, pieces: Array, strong: bool) -> Array:
        agents = self.write_agent[pieces]
        late = self.write_time[pieces] > self.seen[(ids >> 5)[:, None], agents]
        if late.any():
            records = self.write_record[pieces]
            own = (records >> _THREAD_SHIFT & _THREAD_MASK == (ids % self.width)[:, None]) & (agents < self.warps)
            late &= ~own | (self.write_time[pieces] == _IN_FLIGHT)
            if strong:
                late &= records & _KIND_MASK != _STRONG
        return late

    def _check_read(self, ids: Array, pieces: Array, strong: bool, action: str) -> None:
        if (late := self._unordered_writes(ids, pieces, strong)).any():
            authors, own = self.authors[pieces], self._author_bits(ids)
            if (late := late & ((authors & own == 0) | (authors == own))).any():
                raise self._write_conflict(action, ids, pieces, late)

    def _check_fenced(self, ids: Array, pieces: Array, action: str) -> None:
        """The copy engine and the tensor cores see an ordinary store only after a proxy fence."""
        columns = self.clocks.first_proxy + self.write_agent[pieces] % self.warps
        late = self.write_time[pieces] > self.seen[(ids >> 5)[:, None], columns]
        late &= self.write_record[pieces] & _KIND_MASK <= _STRONG
        if late.any():
            row, column = np.argwhere(late)[0]
            piece, problem = pieces[row, column], "with no fence.proxy.async after a store to it by {}"
            raise self._report("proxy", action, ids[row % len(ids)], piece, problem, self.write_record[piece])

    def _check_reads_fenced(self, ids: Array, pieces: Array, action: str) -> None:
        """A barrier does not hold the copy engine back until an ordinary load has its data. A proxy fence does."""
        ordinary = np.flatnonzero(self.readers < self.warps)
        records = self.reads[pieces][..., ordinary]
        late = (
            records >> _TIME_SHIFT
            > self.seen[(ids >> 5)[:, None, None], self.clocks.first_proxy + self.readers[ordinary]]
        )
        if (late := late & (records & _KIND_MASK <= _STRONG)).any():
            row, column, reader = np.argwhere(late)[0]
            problem = "with no fence.proxy.async after a read of it by {}, which may then see the new bytes"
            raise self._report(
                "proxy", action, ids[row % len(ids)], pieces[row, column], problem, records[row, column, reader]
            )

    def _check_write(self, ids: Array, pieces: Array, strong: bool, action: str, repeats: Array | None) -> Array:
        """`repeats` marks pieces that would get the bytes they have. Gives those that another thread is writing."""
        late = self._unordered_writes(ids, pieces, strong)
        replicated = late & (False if repeats is None else repeats)
        if (late := late & ~replicated).any():
            raise self._write_conflict(action, ids, pieces, late)
        records = self.reads[pieces]
        late = (records >> _TIME_SHIFT > self.seen[(ids >> 5)[:, None, None], self.readers]) & ~replicated[..., None]
        if late.any():
            own = records >> _THREAD_SHIFT & _THREAD_MASK == (ids % self.width)[:, None, None]
            late &= ~(own & (self.readers < self.warps))
            if strong:
                late &= records & _KIND_MASK != _STRONG
        if late.any():
            row, column, reader = np.argwhere(late)[0]
            agent = self.readers[reader]
            kind, problem = "race", "in a race with a read by {}: no barrier lies between them"
            if agent >= self.clocks.first_bulk:
                operation = "tensor core instruction" if agent >= self.clocks.first_tensor else "bulk copy"
                kind, problem = "async", f"while a {operation} of {{}} may still be reading it: no wait covers that"
            raise self._report(
                kind, action, ids[row % len(ids)], pieces[row, column], problem, records[row, column, reader]
            )
        return replicated

    def _write_conflict(self, action: str, ids: Array, pieces: Array, late: Array) -> Fault:
        row, column = np.argwhere(late)[0]
        piece = pieces[row, column]
        record = self.write_record[piece]
        kind, problem = "race", f"in a race with a {_KINDS[record & _KIND_MASK]} by {{}}: no barrier lies between them"
        if self.write_time[piece] == _IN_FLIGHT or self.write_agent[piece] >= self.clocks.first_mbarrier:
            kind, problem = "async", f"before the wait for a {_KINDS[record & _KIND_MASK]} into it by {{}}"
        return self._report(kind, action, ids[row % len(ids)], piece, problem, record)

    def _report(self, kind: str, action: str, lane: int, piece: int, problem: str, record: int | None = None) -> Fault:
        wave = self.wave
        block, offset = divmod(piece * self.granule, wave.launch.shared_stride)
        owner = "" if block == lane // wave.stride else f" of {wave.block_name(block)}"
        message = f"{action} shared memory{owner} at offset {offset - SHARED_START}, {problem}"
        if record is not None:
            other = wave.thread_name(lane - lane % self.width + (record >> _THREAD_SHIFT & _THREAD_MASK))
            message = f"{message.format(other)}\n  the other access is{wave.where(record >> _LINE_SHIFT & _LINE_MASK)}"
        return Fault(kind, message, lane)
