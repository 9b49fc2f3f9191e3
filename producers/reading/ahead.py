"""Reading on a second core. Unpacking, parsing and most of NumPy let other threads run meanwhile."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items and errors, each next one being made while the caller works on the last. None may be None."""
    source = iter(items)
    with ThreadPoolExecutor(1, "read-ahead") as thread:
        coming = thread.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, source, None)
            yield item
