"""SciPy's and scikit-learn's statistics, applied with the kitchen as the unit."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from scipy import stats
lazy from sklearn.metrics import balanced_accuracy_score

from owpa_utils.errors import OwpaError, whole


def _matched(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.asarray(first), np.asarray(second)
    if a.ndim != 1 or a.shape != b.shape:
        raise OwpaError(f"give two lists of one length, not of shapes {a.shape} and {b.shape}")
    return a, b


def spearman(predicted: ArrayLike, true: ArrayLike) -> float:
    """The correlation of two rankings; ties share a rank. NaN if either side is all ties."""
    a, b = (side.astype(float) for side in _matched(predicted, true))
    return float(stats.spearmanr(a, b).statistic) if np.ptp(a) and np.ptp(b) else np.nan


def top_overlap(predicted: ArrayLike, true: ArrayLike, k: int) -> int:
    """How many of the true best k are among the predicted best k. Chance gives k² / candidates."""
    best = (
        set(np.argsort(costs, kind="stable")[: whole("k", k, 1)])
        for costs in _matched(predicted, true)
    )
    return len(set.intersection(*best))


def bootstrap(values: ArrayLike, kitchens: ArrayLike) -> pd.Series:
    """The mean and its 95% interval, resampling whole kitchens: rows of one kitchen are alike."""
    values, kitchens = _matched(values, kitchens)
    groups = pd.Series(values.astype(float)).groupby(kitchens)
    sums, counts = groups.agg(["sum", "count"]).query("count > 0").to_numpy().T
    mean = sums.sum() / counts.sum() if len(sums) else np.nan
    low = high = np.nan  # one kitchen says nothing about the spread between kitchens
    if len(sums) > 1:
        low, high = stats.bootstrap(
            (sums, counts),
            lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
            n_resamples=4000,
            paired=True,
            method="percentile",
            rng=0,
        ).confidence_interval
    return pd.Series({"mean": mean, "low": low, "high": high})


def per_state(rows: pd.DataFrame, measure: Callable[[pd.DataFrame], float]) -> pd.Series:
    """`measure` of each state's candidates, averaged over states, with its interval."""
    values = {state: measure(group) for state, group in rows.groupby(["seed", "state"])}
    return bootstrap(list(values.values()), [seed for seed, _ in values])


def wilson(successes: int, trials: int) -> pd.Series:
    """A rate and its 95% Wilson interval, which stays inside 0 to 1 even at the extremes."""
    if successes % 1 or not 0 <= successes <= trials:
        raise OwpaError(f"give a count of successes and then of trials, not {successes}, {trials}")
    if not trials:
        return pd.Series({"mean": np.nan, "low": np.nan, "high": np.nan})
    low, high = stats.binomtest(int(successes), int(trials)).proportion_ci(method="wilson")
    return pd.Series({"mean": successes / trials, "low": low, "high": high})


def paired(first: ArrayLike, second: ArrayLike) -> pd.Series:
    """Two planners' successes on the same tasks: the difference, and McNemar's exact p-value."""
    difference = np.subtract(*(side.astype(int) for side in _matched(first, second)))
    wins, losses = int((difference > 0).sum()), int((difference < 0).sum())
    p = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    interval = bootstrap(difference, np.arange(len(difference)))
    return pd.concat([interval, pd.Series({"wins": wins, "losses": losses, "p": p})])


def balanced_accuracy(said: ArrayLike, true: ArrayLike) -> float:
    """The mean of the two classes' accuracies: 0.5 is chance, however rare one class is."""
    said, true = (side.astype(bool) for side in _matched(said, true))
    both = 0 < true.sum() < len(true)
    return float(balanced_accuracy_score(true, said)) if both else np.nan
