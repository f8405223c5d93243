"""Keeps the requests in flight within `[limits] memory_mib`.

A request reserves what it is expected to take before its body is read, and gives that back when it ends. If its body
turns out to need more, it reserves the rest as the bytes arrive. One that finds no room waits briefly and is then
refused. Those that fit go ahead of those that wait, so a large request does not hold up the small ones.
"""

import asyncio
import os
import sys
from pathlib import Path

from proxy.config.settings import MIB, Limits
from proxy.gateway.errors import Refused

MAX_WAIT_SECONDS = 2.0
# Of the memory that is free at the start. The rest is for replies, caches and the errors of the estimate.
DEFAULT_SHARE = 0.75
# An rlimit also counts what is reserved and never used, such as each thread's stack and heap.
ADDRESS_SPACE_PER_BYTE = 2
FALLBACK_FREE_BYTES = 2048 * MIB  # This is for a system that does not say how much it has.

BYTES_PER_REQUEST = 64 * 1024
# A body is held as bytes, as text while it is parsed, as values, and once more while it is hashed or edited.
COPIES_OF_ASCII = 4
# One wide character makes Python use up to four bytes for each character of its text.
COPIES_OF_WIDE_TEXT = 10
BYTES_PER_JSON_VALUE = 100
# Looking at a body's content would cost an ordinary request more than the better estimate is worth.
UNEXAMINED_BYTES = MIB


class MemoryBudget:
    """One for each process."""

    def __init__(self) -> None:
        self.reserved = 0
        self._released = asyncio.Event()
        self.share_among(workers=1)

    def share_among(self, workers: int) -> None:
        self._default_bytes = int(free_bytes(workers) * DEFAULT_SHARE)

    async def reserve(self, size: int, held: int, limits: Limits) -> None:
        """Grow a reservation of `held` bytes to `size`, or raise Refused."""
        ceiling = int(limits.memory_mib * MIB) if limits.memory_mib else self._default_bytes
        setting = f"{ceiling / MIB:.0f} MiB ([limits] memory_mib)"
        if size > ceiling:
            message = f"The request needs about {size / MIB:.0f} MiB of memory, and all together may take {setting}."
            raise Refused(503, message, is_final=True)
        if self.reserved + size - held > ceiling:
            try:
                async with asyncio.timeout(MAX_WAIT_SECONDS):
                    while self.reserved + size - held > ceiling:
                        await self._released.wait()
            except TimeoutError:
                raise Refused(503, f"Other requests are using Ecluse's {setting}. Try again shortly.") from None
        self.reserved += size - held

    def release(self, size: int) -> None:
        self.reserved -= size
        self._released.set()  # This wakes all that wait now.
        self._released.clear()


class Reservation:
    """The memory of one request."""

    def __init__(self, budget: MemoryBudget, limits: Limits) -> None:
        self._budget = budget
        self._limits = limits
        self._held = 0
        self._announced = self._received = self._values = 0
        self._copies = COPIES_OF_ASCII

    async def expect(self, body_bytes: int) -> None:
        self._announced = body_bytes
        await self._grow()

    async def add(self, part: bytes) -> None:
        self._received += len(part)
        if self._received > UNEXAMINED_BYTES:
            self._values += len(part) - len(part.translate(None, delete=b",:[{"))
            if not part.isascii() or b"\\u" in part:
                self._copies = COPIES_OF_WIDE_TEXT
        elif self._received <= self._announced:
            return  # `expect` has reserved enough for this.
        await self._grow()

    def release(self) -> None:
        self._budget.release(self._held)
        self._held = 0

    async def _grow(self) -> None:
        body_bytes = max(self._announced, self._received)
        size = BYTES_PER_REQUEST + body_bytes * self._copies + self._values * BYTES_PER_JSON_VALUE
        if size > self._held:
            await self._budget.reserve(size, self._held, self._limits)
            self._held = size


def free_bytes(workers: int, root: Path = Path("/")) -> int:
    """How much more this process may take. Workers share the machine and the cgroup, but each has its own rlimits."""
    used = _own_usage(root)
    shared = min([_physical_bytes(), *_cgroup_limits(root)])
    free = [shared // workers - used.get("VmRSS", 0)]
    if sys.platform != "win32":
        import resource

        for kind, usage in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                free.append((limit - used.get(usage, 0)) // ADDRESS_SPACE_PER_BYTE)
    return max(min(free), 16 * MIB)  # With less, even ordinary requests would be refused.


def _physical_bytes() -> int:
    if sys.platform == "win32":
        return FALLBACK_FREE_BYTES
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroup_limits(root: Path) -> list[int]:
    """Those of the process's cgroup and of each one above it, in version 1 or 2."""
    limits = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(name.lstrip("/"))
        for folder in group, *group.parents:
            if (text := _read(root / "sys/fs/cgroup" / controllers / folder / file).strip()).isdigit():
                limits.append(int(text))
    return limits


def _own_usage(root: Path) -> dict[str, int]:
    lines = [line.split() for line in _read(root / "proc/self/status").splitlines() if line.startswith("Vm")]
    return {name.rstrip(":"): int(kibibytes) * 1024 for name, kibibytes, _ in lines}


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:  # Only Linux has these files.
        return ""
