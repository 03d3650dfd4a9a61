"""CI doesn't run `make fuzz`, so the checks of MCP are run here on their seeds, whole and damaged."""

import random

import pytest

from reliability import hostile_mcp


@pytest.mark.slow
def test_checks_hold_on_the_seeds_and_on_damaged_copies(project):
    chance = random.Random(0)
    with hostile_mcp.target(project.path) as target:
        for seed in hostile_mcp.seeds():
            target(seed)
            for _ in range(3):
                place = chance.randrange(1, len(seed))
                target(seed[:place])
                target(seed[:place] + chance.randbytes(1) + seed[place + 1 :])
    assert {seed[0] for seed in hostile_mcp.seeds()} == set(range(len(hostile_mcp.CHECKS)))
