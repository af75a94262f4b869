"""Counts the cores that this process may use, and keeps a second one busy."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # a container's: "QUOTA PERIOD", or "max PERIOD"

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """Counts the cores that a scheduler's affinity and a container's quota leave."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quota, period = CPU_QUOTA.read_bytes().split() if CPU_QUOTA.exists() else (b"max", b"")
    return min(count, math.ceil(int(quota) / int(period))) if quota.isdigit() else count


def one_ahead(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Maps a function over items, and works on the next while the caller has this one."""
    with ThreadPoolExecutor(1) as pool:
        waiting = [pool.submit(function, item) for item in items[:1]]
        for index in range(1, len(items) + 1):
            result = waiting.pop().result()
            waiting = [pool.submit(function, item) for item in items[index : index + 1]]
            yield result
