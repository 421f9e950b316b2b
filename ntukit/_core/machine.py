"""The cores and the memory that this process may use."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_memory() -> int:
    """Bytes that can be taken without swapping, within the limit of a container or a Slurm job."""
    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


def _cgroup_headroom() -> list[int]:
    rooms = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        limit_file = "memory.limit_in_bytes" if controller else "memory.max"  # Versions 1 and 2.
        held_keys = ("total_rss", "total_shmem") if controller else ("anon", "shmem")
        for level in (Path(group), *Path(group).parents):
            folder = _CGROUP_ROOT.joinpath(controller, *level.parts[1:])
            try:
                limit = int((folder / limit_file).read_text())
                rows = map(str.split, (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # No such level, or its limit is "max".
                continue
            rooms.append(limit - sum(int(value) for key, value in rows if key in held_keys))
    return rooms
