"""Counts the cores that this process may use, and keeps them busy ahead of their caller."""

import collections
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from cxr_jax.base.messages import InputError

MOST_READERS = 4  # threads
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


def ahead(
    read: Callable[[Item], Result], items: Iterable[Item], threads: int = 0
) -> Generator[Result | InputError, None, None]:
    """Yields each item's result in order, or its error. Each thread is up to two items ahead."""

    def attempt(item: Item) -> Result | InputError:
        try:
            return read(item)
        except InputError as error:
            return error

    threads = threads or min(MOST_READERS, cores())
    pool = ThreadPoolExecutor(threads)
    futures = (pool.submit(attempt, item) for item in items)
    try:
        waiting = collections.deque(itertools.islice(futures, 2 * threads))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(itertools.islice(futures, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for them
