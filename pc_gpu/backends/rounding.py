"""How far the float32 screens of both devices can be off."""

from pc_gpu.config import LEAST_DEVIATION, SINE_ROWS
from pc_gpu.correlations import Correlations


def _sum_error(n_terms: int) -> float:
    return 1.01 * (n_terms + 4) * 2.0**-24


MATRIX_ERROR = _sum_error(1)


def float32_error(correlations: Correlations) -> float:
    """The worst case of a float32 sum over unit vectors, which Spearman's sine stretches and rounds again."""
    summing = MATRIX_ERROR if correlations.is_matrix else _sum_error(correlations.table.shape[1])
    return 1.05 * summing + 1e-6 if correlations.form == SINE_ROWS else summing


def pair_error(entry_error: float) -> float:
    """Of the ends' covariance given two candidates, times 1 - r^2 for the candidates' correlation r.

    That is a polynomial of six correlations, whose slopes sum to at most 13. The rest covers its own rounding, and is
    wide enough to catch undefined tests.
    """
    return 13.1 * entry_error + 4e-6 + LEAST_DEVIATION / 2
