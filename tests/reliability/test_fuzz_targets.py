"""CI doesn't run `make fuzz`, so its checks are run here on their seeds, whole and damaged."""

import random

import pytest

from gateway import properties
from reliability import fuzz_targets

TARGETS = {
    **{name: (target, fuzz_targets.seeds) for name, target in fuzz_targets.BY_NAME.items()},
    "gateway": (properties.fuzz, lambda: properties.SEEDS),
}


@pytest.mark.parametrize("name", TARGETS)
def test_checks_hold_on_the_seeds_and_on_damaged_copies(name):
    target, seeds = TARGETS[name]
    chance = random.Random(0)
    target(b"")
    for seed in seeds():
        target(seed)
        for _ in range(3):
            place = chance.randrange(len(seed))
            target(seed[:place])
            target(seed[:place] + chance.randbytes(1) + seed[place + 1 :])


def test_every_check_of_replies_has_a_seed():
    checks = fuzz_targets.CHECKS

    assert {checks[seed[0] % len(checks)] for seed in fuzz_targets.seeds()} == set(checks)
