"""A simulated study with a known answer, as a row of the table of false positives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Rate:
    call: str
    data: str
    run: Callable[[np.random.Generator, bool], float]
    """Simulates one data set, without or with a real effect, and returns what the call makes of it."""
    nominal: float = 0.05
    """What the mean should be without the effect."""
    runs: int = 400
    unit: Literal["%", "accuracy", "count"] = "%"
    has_power: bool = True
    """False if `run` has no effect to plant."""
    quick_runs: int = 40
    """For the test suite."""
    is_limit: bool = False
    """The call is known to miss `nominal` here. The table shows by how much."""

    def results(self, runs: int, *, has_effect: bool, seed: int) -> np.ndarray:
        return np.array(
            [self.run(np.random.default_rng([seed, run]), has_effect) for run in range(runs)], float
        )


def rejects(pvalue: float) -> float:
    """Count a withheld p-value as no finding."""
    return float(pvalue <= 0.05)
