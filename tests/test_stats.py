import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from owpa_utils.api import stats


def test_spearman_by_hand():
    # Rank differences 1, 1, 1, 1, 0 give 1 - 6 × 4 / (5 × 24).
    assert stats.spearman([2, 1, 4, 3, 5], [10, 20, 30, 40, 50]) == pytest.approx(0.8)
    assert np.isnan(stats.spearman([1, 1, 1], [1, 2, 3]))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=20))
def test_spearman_with_ties_matches_scipy(pairs):
    a, b = np.array([*pairs, (0, 1), (1, 0)]).T
    assert stats.spearman(a, b) == pytest.approx(scipy.stats.spearmanr(a, b).statistic)


def test_top_overlap_and_its_chance():
    assert stats.top_overlap([1, 2, 3, 4], [1, 9, 2, 3], 2) == 1
    rng = np.random.default_rng(0)
    overlaps = [stats.top_overlap(rng.random(32), rng.random(32), 5) for _ in range(3000)]
    assert np.mean(overlaps) == pytest.approx(25 / 32, abs=0.05)


def test_wilson_against_newcombe_1998():
    assert list(stats.wilson(81, 263)) == pytest.approx([0.3080, 0.2553, 0.3662], abs=1e-4)
    assert list(stats.wilson(0, 20)) == pytest.approx([0, 0, 0.1611], abs=1e-4)


def test_bootstrap_resamples_kitchens_not_rows():
    values = np.random.default_rng(0).normal(size=200)
    once = stats.bootstrap(values, range(200))
    copied = stats.bootstrap(values.repeat(30), np.arange(200).repeat(30))
    assert list(copied) == pytest.approx(list(once))
    assert once["high"] - once["low"] == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)


def test_one_kitchen_has_no_interval_and_missing_values_are_skipped():
    estimate = stats.bootstrap([1, 3, np.nan], [7, 7, 8])
    assert estimate["mean"] == 2
    assert np.isnan(estimate["low"])


def test_per_state_weighs_states_equally():
    rows = pd.DataFrame({"seed": [0, 0, 0, 1], "state": [0, 0, 1, 0], "v": [1, 3, 5, 8]})
    assert stats.per_state(rows, lambda state: state["v"].mean())["mean"] == 5


def test_paired_is_mcnemars_exact_test():
    result = stats.paired([1] * 6 + [0] * 4, [0] * 5 + [1] + [0] * 4)
    assert (result["mean"], result["wins"], result["losses"]) == (0.5, 5, 0)
    assert result["p"] == pytest.approx(2 / 2**5)


def test_balanced_accuracy():
    true = [True] + [False] * 9
    assert stats.balanced_accuracy([False] * 10, true) == 0.5
    assert stats.balanced_accuracy([True] * 4 + [False] * 6, true) == pytest.approx(5 / 6)
