"""Fisher's z test: the conversions between alpha, partial correlations, statistics and p-values."""

import math
from statistics import NormalDist

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.config import BELOW_ONE, NEARLY_ONE, NO_EVIDENCE


def deepest_level(n_samples: int) -> int:
    """The largest set that leaves the test a degree of freedom."""
    return n_samples - 4


def critical_value(alpha: float) -> float:
    """The statistic whose two-sided p-value is alpha."""
    return -NormalDist().inv_cdf(max(alpha / 2, 5e-324))


def threshold(critical: float, n_samples: int, set_size: int) -> float:
    """The largest |partial correlation| that counts as independence."""
    return math.tanh(critical / math.sqrt(n_samples - set_size - 3))


def possible(correlation: Array) -> Array:
    """NaN beyond 1, where an indefinite matrix leaves one end a negative variance given the other."""
    return np.where(np.abs(correlation) > 1 + 1e-6, np.nan, np.minimum(np.maximum(correlation, -1), 1))


def statistic(correlation: Array, n_samples: int, set_size: int | Array) -> Array:
    """|Fisher statistic|, or NO_EVIDENCE where the correlation is NaN."""
    size = np.abs(correlation)
    transformed = np.arctanh(np.where(size > NEARLY_ONE, BELOW_ONE, size))
    return np.fmin(transformed * weight(n_samples, set_size), NO_EVIDENCE)


def weight(n_samples: int, set_size: int | Array) -> Array:
    """The statistic over atanh |r|."""
    return np.sqrt(n_samples - 3.0 - set_size)


def p_value(statistic: Array) -> Array:
    """Two-sided, and NaN where there was no test."""
    from scipy.special import erfc  # slow to import, and pc() itself needs no p-value

    return np.where(statistic < NO_EVIDENCE, erfc(statistic / math.sqrt(2)), np.nan)
