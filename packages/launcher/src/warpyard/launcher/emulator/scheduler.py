"""Runs the strands of one wave. A strand is a set of lanes at one step; the earliest in program order runs first."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import flow
from .addresses import MAX_LOCAL
from .errors import Fault, KernelError
from .lanes import Lanes, mark_keys, merge
from .program import Code
from .signals import EXIT, RETURN, Split
from .symbols import Call
from .syntax import Function
from .threads import PAUSE, Wait, run_starts
from .wave import Wave

MAX_CALL_DEPTH = 1024
_TIME_SLICE = 256
"""Turns of a loop after which a strand lets the others run."""
_IDLE_POLLS, _BUSY_POLLS = 4, 4096
"""Turns of polling loops after which a wave lets other waves run: on unchanged global memory, and on anything."""
_TIMEOUTS = 64
"""Times in a row that every `try_wait` gives up, with no barrier changing, before that counts as a deadlock."""

Position = tuple[int, ...]


@dataclass(eq=False)
class Frame:
    """One call of a function. `path` orders it among the steps of its callers."""

    code: Code
    path: Position = ()
    caller: Strand | None = None
    call: Call | None = None


@dataclass(eq=False, slots=True)
class Strand:
    frame: Frame
    lanes: Lanes
    step: int
    steps_run: int = 0
    wait: Wait | None = None
    changes_seen: int = -1

    @property
    def position(self) -> Position:
        return (*self.frame.path, self.step)

    def part(self, lanes: Lanes, step: int) -> Strand:
        return Strand(self.frame, lanes, step, self.steps_run, None, self.changes_seen)


class Scheduler:
    def __init__(self, wave: Wave, code: Code, code_of: Callable[[Function], Code]) -> None:
        self.wave, self._code_of = wave, code_of
        self.ready: dict[Position, list[Strand]] = {}
        self.parked: list[Strand] = []
        self._serials = itertools.count()
        self._moved = False
        self._idle_polls = self._polls = 0
        wave.local.reserve(code.frame_size)
        self._queue(Strand(Frame(code), Lanes(wave, np.flatnonzero(wave.running)), 0))

    def advance(self) -> bool:
        """Runs until the wave ends (True), or seems to be waiting for another wave (False)."""
        wave, timeouts, changes = self.wave, 0, -1
        self._idle_polls = self._polls = 0
        while True:
            self._moved = False
            parked, self.parked = self.parked, []
            for strand in parked:
                self._queue(strand)
            while self.ready:
                self._run(self._next())
            wave.timed_out = False
            if not self.parked:
                try:
                    wave.close()
                except Fault as fault:
                    raise self._error(fault, None) from None
                return True
            if not self._moved:
                before, changes = changes, wave.mbarriers.changes + wave.meetings_held
                timeouts = timeouts + 1 if before == changes else 0
                if timeouts > _TIMEOUTS or not any(strand.wait and strand.wait.times_out for strand in self.parked):
                    raise deadlock([self])
                wave.timed_out = True
            elif self._idle_polls > _IDLE_POLLS or self._polls > _BUSY_POLLS:
                return False

    def _queue(self, strand: Strand) -> None:
        self.ready.setdefault(strand.position, []).append(strand)

    def _next(self) -> Strand:
        strands = self.ready.pop(min(self.ready))
        first = strands[0]
        if len(strands) > 1:
            first.lanes = merge([strand.lanes for strand in strands])
            first.steps_run = max(strand.steps_run for strand in strands)
            first.changes_seen = max(strand.changes_seen for strand in strands)
        return first

    def _run(self, strand: Strand) -> None:
        try:
            signal = self._execute(strand)
            if signal is not None:
                self._handle(strand, signal)
        except Fault as fault:
            raise self._error(fault, strand.frame) from None

    def _error(self, fault: Fault, frame: Frame | None) -> KernelError:
        wave = self.wave
        where = wave.where(fault.line or wave.line)
        for _ in range(8):
            if frame and frame.caller:
                where += f"\n  called{wave.where(frame.caller.frame.code.steps[frame.caller.step][1])}"
                frame = frame.caller.frame
        message, newline, details = str(fault).partition("\n")
        text = f"In kernel {wave.launch.name}, {wave.thread_name(fault.lane)} {message}."
        return KernelError(f"{text}{where}{newline}{details}", fault.kind)

    def _execute(self, strand: Strand) -> object:
        """The inner loop. Returns the signal that stopped it, or None if the strand has been queued again."""
        wave, lanes, step = self.wave, strand.lanes, strand.step
        steps, forget, launch = strand.frame.code.steps, lanes.pop, wave.launch
        wave.local.top = lanes.stack + strand.frame.code.frame_size
        marked = wave.checker.values.registers if wave.checker else None
        start, turns, before = step, 0, strand.steps_run
        while True:
            op, wave.line, dead = steps[step]
            signal = op(lanes)
            if signal is None:
                for key in dead:
                    forget(key, None)
                if marked:
                    for key in marked.intersection(dead):
                        for hidden in mark_keys(key):
                            forget(hidden, None)
                step += 1
                continue
            strand.steps_run += step - start + (type(signal) is not Wait)
            if strand.steps_run > launch.step_limit:
                message = f"ran more than {launch.step_limit} instructions, the limit set by WARPYARD_STEP_LIMIT"
                raise lanes.fault("steps", message)
            strand.step = step
            self._moved |= strand.steps_run > before
            if type(signal) is not int:
                return signal
            strand.step, strand.wait = signal, None
            if signal <= step:
                turns += 1
                if self._is_spinning(strand) or turns == _TIME_SLICE:
                    self.parked.append(strand)
                    return None
            if self.ready and strand.position >= min(self.ready):
                self._queue(strand)
                return None
            start = step = signal

    def _is_spinning(self, strand: Strand) -> bool:
        """Called as a loop turns: whether it has polled memory that nobody has written since its last turn."""
        wave = self.wave
        if not wave.polled:
            return False
        changes = wave.launch.host.changes
        idle, strand.changes_seen = strand.changes_seen == changes, changes
        self._polls += 1
        if wave.polled_global:
            self._idle_polls = self._idle_polls + 1 if idle else 0
        wave.polled = wave.polled_global = False
        return idle

    def _handle(self, strand: Strand, signal: object) -> None:
        lanes = strand.lanes
        if isinstance(signal, Split):
            spinning = any(step <= strand.step for _, step in signal.ways) and self._is_spinning(strand)
            for mask, step in signal.ways:
                part = strand.part(lanes.branch(mask), step)
                if spinning and step <= strand.step:
                    self.parked.append(part)
                else:
                    self._queue(part)
        elif isinstance(signal, Wait):
            if signal.blocked is not None and not signal.blocked.all():
                self._queue(strand.part(lanes.branch(~signal.blocked), strand.step))
                strand.lanes = lanes.branch(signal.blocked)
            strand.wait = signal
            self.parked.append(strand)
        elif isinstance(signal, Call):
            for callers, function in signal.ways:
                part = strand if callers is None else strand.part(lanes.branch(callers), strand.step)
                self._call(part, self._code_of(function), signal)
        elif signal is PAUSE:
            self._check_skipped_barrier(strand)
            strand.step, strand.wait = strand.step + 1, None
            self.parked.append(strand)
        elif signal is RETURN and strand.frame.caller and strand.frame.call:
            caller = strand.frame.caller
            back = caller.lanes
            if lanes.count < back.count:
                back = back.child(np.searchsorted(back.ids, lanes.ids))
            strand.frame.call.leave(back, lanes, strand.frame.code)
            self._queue(Strand(caller.frame, back, caller.step + 1, strand.steps_run, None, strand.changes_seen))
        else:
            assert signal in (RETURN, EXIT)
            self.wave.exit(lanes)

    def _call(self, caller: Strand, code: Code, call: Call) -> None:
        stack = caller.lanes.stack + caller.frame.code.frame_size
        if len(caller.frame.path) >= 2 * MAX_CALL_DEPTH or stack + code.frame_size > MAX_LOCAL:
            message = f"overflowed its stack: the limits are {MAX_CALL_DEPTH} calls and {MAX_LOCAL >> 10} KiB"
            raise caller.lanes.fault("stack", message)
        self.wave.local.reserve(stack + code.frame_size)
        lanes = Lanes(self.wave, caller.lanes.ids, stack)
        call.enter(caller.lanes, lanes, code)
        frame = Frame(code, (*caller.position, next(self._serials)), caller, call)
        self._queue(Strand(frame, lanes, 0, caller.steps_run, None, caller.changes_seen))

    def _check_skipped_barrier(self, strand: Strand) -> None:
        """Threads may exit early, but not go round a `__syncthreads()` and carry on with the code after it."""
        if not self.wave.barriers.last_was_for_all:
            return
        code = strand.frame.code
        for other in itertools.chain(*self.ready.values()):
            if other.frame is not strand.frame or other.step <= strand.step:
                continue
            block = code.block_at(other.step)
            skipped = strand.lanes.block_counts.take(other.lanes.blocks) > 0
            if skipped.any() and flow.bypasses(block, code.block_at(strand.step)):
                waiter = strand.lanes.ids[strand.lanes.blocks == other.lanes.blocks[skipped][0]][0]
                message = (
                    "branched around a barrier that other threads of its block wait at: the barrier is divergent\n"
                    f"  {self.wave.thread_name(waiter)}"
                    f" waits there; the paths meet again{self.wave.where(code.steps[other.step][1])}"
                )
                raise other.lanes.fault("divergence", message, skipped.argmax())

    def fingerprint(self) -> bytes:
        """Equal at two moments only if the wave has come back to the same state."""
        wave = self.wave
        digest = hashlib.blake2b(wave.shared.bytes.data)
        digest.update(wave.local.rows.tobytes() + str(wave.mbarriers.changes).encode())
        for strand in sorted(self.parked, key=lambda strand: strand.lanes.ids[0]):
            digest.update(strand.lanes.ids.tobytes() + str(strand.step).encode())
            owner: Strand | None = strand
            while owner:
                lanes: Lanes | None = owner.lanes
                while lanes is not None:
                    for key in sorted(lanes):
                        digest.update(lanes[key].tobytes())
                    lanes = lanes.parent
                owner = owner.frame.caller
        return digest.digest()


def _ranges(numbers: np.ndarray) -> str:
    starts = run_starts(numbers - np.arange(len(numbers)))
    runs = [(numbers[a], numbers[b - 1]) for a, b in zip(starts, [*starts[1:], len(numbers)], strict=True)]
    texts = [str(low) if low == high else f"{low}-{high}" for low, high in runs]
    return ("threads " if len(numbers) > 1 else "thread ") + ", ".join(texts[:6] + ["..."] * (len(texts) > 6))


def deadlock(schedulers: list[Scheduler], note: str = "") -> KernelError:
    """Says who waits for what, in the first cluster that is stuck."""
    scheduler = schedulers[0]
    wave = scheduler.wave
    size = wave.launch.cluster_size
    first = int(np.flatnonzero(wave.alive)[0]) // size * size
    entries = []
    for block in range(first, first + size):
        for strand in sorted(scheduler.parked, key=lambda strand: strand.position):
            ids = strand.lanes.ids[strand.lanes.blocks == block]
            if len(ids):
                reason = strand.wait.reason(int(ids[0])) if strand.wait else "memory that no running thread changes"
                where = wave.where(strand.frame.code.steps[strand.step][1])
                entries.append(
                    f"\n  {_ranges(ids % wave.stride)} of {wave.block_name(block)}: waiting for {reason}{where}"
                )
    stuck = sum(int(np.count_nonzero(each.wave.alive)) for each in schedulers)
    name = wave.launch.name
    summary = f"Kernel {name} is in a deadlock: no thread of {stuck} running block{'s' * (stuck > 1)} can go on."
    return KernelError(f"{summary}{note}{''.join(entries[:12])}", "deadlock")
