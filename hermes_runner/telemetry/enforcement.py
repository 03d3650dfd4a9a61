"""Which limits hold exactly, and which only as often and as well as the monitor samples them."""

from typing import NamedTuple

_ALWAYS_EXACT = ("timeout", "load_timeout", "output", "input", "open_files")
_EXACT_IN_A_CGROUP = ("memory", "processes", "cpu")
_ALWAYS_SAMPLED = ("disk",)


class Enforcement(NamedTuple):
    exact_limits: tuple[str, ...]
    sampled_limits: tuple[str, ...]

    def describe(self) -> str:
        text = f"Exact: {', '.join(self.exact_limits)}. Sampled: {', '.join(self.sampled_limits)}."
        if "memory" in self.sampled_limits:
            text += " With cgroup = true, only disk is sampled."
        return text


def of(cgroup: bool) -> Enforcement:
    if cgroup:
        return Enforcement((*_EXACT_IN_A_CGROUP, *_ALWAYS_EXACT), _ALWAYS_SAMPLED)
    return Enforcement(_ALWAYS_EXACT, (*_EXACT_IN_A_CGROUP, *_ALWAYS_SAMPLED))
