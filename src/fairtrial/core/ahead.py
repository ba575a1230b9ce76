"""Make a stream's items a few at a time."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_MOST_ITEMS = 64
# Large items are slow to make, so this also keeps them from piling up in memory.
_MOST_SECONDS = 0.002


def ahead(items: Iterable[T]) -> Iterator[T]:
    """The same items in the same order, and any error in its place among them.

    Code that runs many times in a row stays in the processor's caches, which it does not when
    the maker and the user of a stream take turns at every item.
    """
    batch: list[T] = []
    until = time.perf_counter() + _MOST_SECONDS
    try:
        for item in items:
            batch.append(item)
            if len(batch) == _MOST_ITEMS or time.perf_counter() > until:
                yield from batch
                batch.clear()
                until = time.perf_counter() + _MOST_SECONDS
    except Exception:
        yield from batch
        raise
    yield from batch
