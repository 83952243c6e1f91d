"""Dispatch counters, in memory that a program shares with its tracer.

Being shared, they outlive a crash or an exec. Every thread and forked child has a slot of its
own, since one shared page loses counts and a locked add is slow.
"""

import contextlib
import itertools
import mmap
import os
import resource
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwprof.process import ptrace
from hwprof.process.remote import Remote

COUNTERS = 16384
SLOTS = 1024
BUCKETS = 256  # the slots among which a pooled arena spreads one process's threads
# After its counters, a slot may have a ring of opcodes. The cursor counts bytes up to 0.
CURSOR_AT = 8 * COUNTERS
RING_AT, RING_BYTES = CURSOR_AT + 4096, 2 << 20
_MFD_CLOEXEC = 1  # Pythons built for old systems, such as conda's, lack it

Counters = NDArray[np.int64]


@dataclass(eq=False)
class Slot:
    number: int  # 0 is shared by all who come too late
    counters: Counters
    cursor: NDArray[np.int64]
    ring: NDArray[np.uint16]


class Arena:
    """Each thread's GS base points at its slot. `used` is the number of counters in use."""

    pooled = False

    def __init__(self, remote: Remote, *, streaming: bool) -> None:
        self._slot_bytes = RING_AT + RING_BYTES if streaming else CURSOR_AT
        size, access = SLOTS * self._slot_bytes, mmap.PROT_READ | mmap.PROT_WRITE
        # The program makes the file, which works whatever its user, root or PID namespace.
        theirs = remote.call("memfd_create", remote.put(b"hwprof\0"), _MFD_CLOEXEC)
        try:
            if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < size:
                raise OSError(f"`ulimit -f` is below the {size >> 20} MB that the counters span")
            with open(f"/proc/{remote.tid}/fd/{theirs}", "r+b") as file:
                file.truncate(size)
                self._map(file.fileno(), size)
            self._address = remote.call("mmap", 0, size, access, mmap.MAP_SHARED, theirs, 0)
        finally:
            remote.call("close", theirs)
        self._free = list(range(SLOTS - 1, 0, -1))

    def take(self, tid: int) -> Slot:
        slot = self._slot(self._free.pop() if self._free else 0)
        slot.cursor[:] = -RING_BYTES
        address = self._address + slot.number * self._slot_bytes
        ptrace.set_registers(tid, ptrace.registers(tid) | {"gs_base": address})
        return slot

    def read(self, slot: Slot, used: int) -> Counters:
        return slot.counters[:used]

    def give_back(self, slot: Slot, used: int) -> Counters:
        """Returns the slot's last counts."""
        last = slot.counters[:used].copy()
        slot.counters[:used] = 0
        if slot.number:
            self._free.append(slot.number)
        return last

    def new_base(self) -> int | None:
        """Where a new process's slots begin, if its stubs must be told."""
        return None

    def stubs_run(self, slot: Slot, tid: int, base: int | None, used: int) -> int:
        """Only the growth of this number means anything."""
        return int(slot.counters[:used].sum())

    def _map(self, descriptor: int, size: int) -> None:
        self._memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)

    def _slot(self, number: int) -> Slot:
        memory = self._memory[number * self._slot_bytes :][: self._slot_bytes]
        cursor, ring = memory[CURSOR_AT:][:8].view(np.int64), memory[RING_AT:].view(np.uint16)
        return Slot(number, memory[:CURSOR_AT].view(np.int64), cursor, ring)


class PooledArena(Arena):
    """Stubs add atomically to whichever slot they pick, so only the sum of all slots is exact.

    The oldest living thread is credited with it. Slots merely keep threads and forked children
    off each other's cache lines.
    """

    pooled = True

    def __init__(self, remote: Remote, *, streaming: bool) -> None:
        super().__init__(remote, streaming=False)
        self._members: list[Slot] = []
        self._credited = np.zeros(COUNTERS, np.int64)
        self._bases = itertools.cycle(range(SLOTS - BUCKETS))

    def take(self, tid: int) -> Slot:
        self._members.append(self._slot(1))
        return self._members[-1]

    def read(self, slot: Slot, used: int) -> Counters:
        if slot is not self._members[0]:
            return np.zeros(used, np.int64)
        return sum((self._slot(n).counters[:used] for n in self._touched()), -self._credited[:used])

    def give_back(self, slot: Slot, used: int) -> Counters:
        last = self.read(slot, used)
        self._credited[:used] += last
        self._members.remove(slot)
        return last

    def new_base(self) -> int:
        return self._address + next(self._bases) * self._slot_bytes

    def stubs_run(self, slot: Slot, tid: int, base: int | None, used: int) -> int:
        with contextlib.suppress(ProcessLookupError):  # unless it is stopped, keep the last
            first = ((base or self._address) - self._address) // self._slot_bytes
            slot.counters = self._slot(first + bucket_of(ptrace.thread_pointer(tid))).counters
        return super().stubs_run(slot, tid, base, used)

    def _map(self, descriptor: int, size: int) -> None:
        super()._map(descriptor, size)
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)

    def _touched(self) -> Iterator[int]:
        """Reading the other slots would allocate them."""
        number = 0
        with contextlib.suppress(OSError):  # there is no more data
            while True:
                start = os.lseek(self._descriptor, number * self._slot_bytes, os.SEEK_DATA)
                number = start // self._slot_bytes + 1
                yield number - 1


def bucket_of(thread_pointer: int) -> int:
    """Threads' stacks lie 8 MB and a guard apart, so this gives neighbours different slots."""
    return (thread_pointer + (thread_pointer >> 11) >> 12) % BUCKETS
