"""What chance explains. These tests keep `check` from crying wolf."""

import math

import numpy as np

# The chance that a clean dataset gets a finding, for each family of tests.
FALSE_ALARMS = 0.01
_FEWEST_EXPECTED = 5  # Rarer values are pooled, as the chi-squared test needs.


def largest_gap(first: np.ndarray, second: np.ndarray) -> float:
    """Kolmogorov and Smirnov's distance between two sorted samples, from 0 to 1.

    It is negative if the second sample lies lower where the two differ most.
    """
    values = np.concatenate([first, second])
    below = [
        np.searchsorted(own, values, "right") / len(own) for own in (first, second)
    ]
    gaps = below[0] - below[1]
    return float(gaps[np.abs(gaps).argmax()])


def chance_of_gap(gap: float, first: float, second: float) -> float:
    """Of a `largest_gap` this large, between samples of these sizes from one source."""
    return 2 * math.exp(-2 * gap**2 * first * second / (first + second))


def chance_of_counts(counts: np.ndarray) -> float:
    """That two rows of counts differ this much, by the chi-squared test."""
    sizes = counts.sum(axis=1, keepdims=True)
    is_rare = counts.sum(axis=0) * sizes.min() / sizes.sum() < _FEWEST_EXPECTED
    pooled = np.column_stack([counts[:, ~is_rare], counts[:, is_rare].sum(axis=1)])
    expected = sizes * pooled.sum(axis=0) / sizes.sum()
    if pooled.shape[1] < 2 or (pooled.shape[1] == 2 and not expected[0, -1]):
        return 1.0
    # Yates's half keeps a pooled rest that is still small from counting too much.
    excess = np.maximum(np.abs(pooled - expected) - 0.5, 0)
    used = expected[0] > 0
    statistic = (excess[:, used] ** 2 / expected[:, used]).sum()
    freedom = used.sum() - 1
    # Wilson and Hilferty: the cube root of the statistic is nearly normal.
    variance = 2 / (9 * freedom)
    score = ((statistic / freedom) ** (1 / 3) - 1 + variance) / math.sqrt(variance)
    return math.erfc(score / math.sqrt(2)) / 2
