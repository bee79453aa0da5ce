"""The CPU time that Linux's control groups, of either version, allow this process."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")

_QUOTA_AND_PERIOD = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def quotas() -> Iterator[int]:
    """In cores, rounded up: that of each group with a limit, from the process's own outwards."""
    with suppress(OSError):  # serverless platforms hide these files
        for version, folder in _groups():
            with suppress(OSError, ValueError):  # no limit here
                texts = [(folder / name).read_text() for name in _QUOTA_AND_PERIOD[version]]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _groups() -> Iterator[tuple[str, Path]]:
    paths = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        fields = line.split(" ")
        root, mount, version, options = *fields[3:5], fields[-3], fields[-1].split(",")
        if version in paths and (version == "cgroup2" or "cpu" in options):
            # A container may see only its own part of the tree, mounted at the top.
            is_below = paths[version].is_relative_to(root)
            own = paths[version].relative_to(root) if is_below else PurePosixPath()
            yield from ((version, Path(mount, group)) for group in (own, *own.parents))


def _lines(name: str) -> list[str]:
    return os.fsdecode((PROCESS / name).read_bytes()).split("\n")[:-1]
