"""Gives each fork of a template new random state, as a new process would have. A seed that the tool chose stays."""

import gc
import os
import sys
import weakref
from typing import Any


class Generators:
    """Made before the program loads, to see which of its generators are seeded by chance."""

    def __init__(self) -> None:
        import random  # In the launcher, this module's fork hook would slow every worker's start.

        self._python: weakref.WeakSet[random.Random] = weakref.WeakSet()
        self._numpy: list[Any] = []
        self._drawn: set[int] = set()
        self._seed = seed = random.Random.seed

        def watched_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            (self._python.add if a is None else self._python.discard)(generator)
            seed(generator, a, version)

        def watched_urandom(size: int) -> bytes:  # numpy's seeds come through here
            self._drawn.add(int.from_bytes(data := os.urandom(size)))
            return data

        random.Random.seed = watched_seed  # type: ignore[method-assign,assignment]
        vars(random)["_urandom"] = watched_urandom

    def stop_watching(self) -> None:
        random = sys.modules["random"]
        random.Random.seed, vars(random)["_urandom"] = self._seed, os.urandom
        if numpy_random := sys.modules.get("numpy.random"):
            found = (item for item in gc.get_objects() if issubclass(type(item), numpy_random.BitGenerator))
            self._numpy = [generator for generator in found if self._was_drawn(generator)]

    def _was_drawn(self, generator: Any) -> bool:
        entropy = getattr(generator._seed_seq, "entropy", None)
        return type(entropy) is int and entropy in self._drawn

    def reseed(self) -> None:
        """The functions of `random` see to themselves after a fork."""
        for generator in self._python:
            generator.seed()
        for generator in self._numpy:
            generator.state = type(generator)().state
