"""What a process's mappings keep alive, from /proc/PID/maps. See proc_pid_maps(5).

Shared memory and deleted files last as long as one page of them is mapped, whether or not that page is resident.
"""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_DELETED = b" (deleted)"
# How the kernel names memory that no file backs. A process can give it another name only in the last form.
_SHARED_NAMES = (b"/dev/zero (deleted)", b"/anon_hugepage (deleted)")
_NAMED_SHARED = b"[anon_shmem:"


class Mapping(NamedTuple):
    inode: int  # with no device: on btrfs and overlayfs, the one shown here isn't the one that stat gives
    end: int  # how far into its file or its shared memory it reaches
    name: bytes

    @property
    def is_shared_memory(self) -> bool:
        return names_shared_memory(self.name)

    @property
    def path(self) -> str:
        return os.fsdecode(self.name.removesuffix(_DELETED).replace(b"\\012", b"\n"))


def names_shared_memory(name: bytes) -> bool:
    return name in _SHARED_NAMES or name.startswith(_NAMED_SHARED)


def parse(line: bytes) -> Mapping:
    span, _, offset, _, inode, *name = line.split(None, 5)
    start, _, end = span.partition(b"-")
    return Mapping(int(inode), int(offset, 16) + int(end, 16) - int(start, 16), b"".join(name))


def nameless(maps: bytes) -> Iterator[Mapping]:
    """Yield the mappings of shared memory and of deleted files."""
    for mark in (_DELETED + b"\n", _NAMED_SHARED):
        found = maps.find(mark)
        while found >= 0:
            end = maps.index(b"\n", found)
            yield parse(maps[maps.rfind(b"\n", 0, found) + 1 : end])
            found = maps.find(mark, end)


def shared_memory(mappings: Iterable[Mapping]) -> dict[int, int]:
    """By inode, the least that each piece of shared memory can measure."""
    sizes: dict[int, int] = {}
    for mapping in mappings:
        if mapping.is_shared_memory:
            sizes[mapping.inode] = max(mapping.end, sizes.get(mapping.inode, 0))
    return sizes
