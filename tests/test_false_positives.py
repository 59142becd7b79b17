"""Each row of the docs' table of false positives, in a few runs with other seeds."""

import numpy as np
import pytest
from benchmarks.false_positives import cases
from scipy import stats

from support import quietly

CASES = [case for case in cases() if not case.is_limit]
RUNS_WITH_EFFECT = 5


def label(case):
    return f"{case.call}: {case.data}".replace("`", "")


@pytest.mark.parametrize("case", CASES, ids=label)
def test_nothing_is_found_without_an_effect(case):
    with quietly():
        found = case.results(case.quick_runs, has_effect=False, seed=0)
    if case.unit == "%":
        assert stats.binomtest(int(found.sum()), len(found), case.nominal, "greater").pvalue > 0.005
    else:
        assert found.mean() <= case.nominal + 3 * np.std(found, ddof=1) / np.sqrt(len(found))


@pytest.mark.parametrize("case", [case for case in CASES if case.has_power], ids=label)
def test_a_real_effect_is_found(case):
    with quietly():
        found = case.results(RUNS_WITH_EFFECT, has_effect=True, seed=0)
    assert found.mean() >= {"%": 0.6, "accuracy": 0.75, "count": case.nominal + 1}[case.unit]
