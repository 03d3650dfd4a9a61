"""`plugins.plugin_utils`: values that are made once, however many threads ask."""

import functools
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class SingletonSlot(Generic[T]):
    def __init__(self) -> None:
        self._making = threading.Lock()
        self._made: tuple[T, ...] = ()  # This is a tuple because None is a value too.

    def get(self, factory: Callable[[], T]) -> T:
        """A factory that raises leaves the slot empty."""
        with self._making:
            if not self._made:
                self._made = (factory(),)
            return self._made[0]

    def peek(self) -> T | None:
        return next(iter(self._made), None)

    def reset(self) -> None:
        with self._making:
            self._made = ()


def lazy_singleton(factory: Callable[[], T]) -> Callable[[], T]:
    """The function that it returns has a `reset`."""
    slot: SingletonSlot[T] = SingletonSlot()

    @functools.wraps(factory)
    def get() -> T:
        return slot.get(factory)

    vars(get)["reset"] = slot.reset
    return get
