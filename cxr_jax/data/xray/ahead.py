"""Reads files in threads, a few ahead of whoever takes the results."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cxr_jax.base.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(
    read: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result | InputError]:
    """Yields each item's result in order, or its error. Each thread is up to two items ahead."""

    def attempt(item: Item) -> Result | InputError:
        try:
            return read(item)
        except InputError as error:
            return error

    if not threads:
        yield from map(attempt, items)
        return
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
