"""One set of variance floors for all nodes of level 2, on either device (docs/algorithm.md).

Floors of a node's own would cost more than its search. Where neighbourhoods are a large part of all variables, these
are nearly as good.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, to_host
from pc_gpu.backends.cpu.floors import find_floors, make_floors
from pc_gpu.backends.device import SetSearch
from pc_gpu.config import FACTOR_ROUNDS, LEAST_FLOOR, SHARED_FACTORS, USABLE_FLOOR
from pc_gpu.correlations import Correlations

# The bound pays from this degree on, and its floors from this many tests for each of their entries.
LEAST_DEGREE, TESTS_PER_ENTRY = 96, 2000
# The factors are found among so many variables. Each variable keeps the least variance, and a mix of factors with less
# than that share of the strongest is rounding noise.
SAMPLE_SIZE, LEAST_VARIANCE, LEAST_SHARE = 1024, 0.02, 1e-6

Loop = Callable[[Callable[[Iterator[int]], None], int, float], None]  # as Workers.run_blas


class Entries(NamedTuple):
    """How a device reads the correlations."""

    xp: Any
    block: Callable[[Any, slice], DeviceArray]  # as Correlations.block, but maybe in float32
    error: float
    per_step: int
    loop: Loop


class SharedFloors:
    """A device's, kept for the other parts of the level and for its sepsets."""

    def __init__(self) -> None:
        self._table: DeviceArray = None
        self._size = 0
        self._found: Array | None = None

    def of(self, correlations: Correlations, search: SetSearch, entries: Callable[[int], Entries]) -> Array | None:
        """As `find_shared_floors`, if the bound pays. `entries` gives those among the first so many variables."""
        # Fewer candidates in all cannot make enough tests.
        if search.level != 2 or len(search.candidates) <= 2 * TESTS_PER_ENTRY:
            return None
        size = int(search.candidates.max()) + 1 if correlations.definite else correlations.n_variables
        if self._table is not correlations.table or size > self._size:
            degrees = np.diff(search.candidate_indptr)
            if (np.diff(search.indptr) * (degrees >= LEAST_DEGREE)) @ degrees**2.0 / 2 <= TESTS_PER_ENTRY * size * size:
                return None
            self._found = find_shared_floors(entries(size), size, correlations.definite)
            self._table, self._size = correlations.table, size
        return self._found


def find_shared_floors(entries: Entries, size: int, definite: bool) -> Array | None:
    """A row for each of the first `size` variables: 1 / floor or else 0, and then its loadings.

    If the matrix may be indefinite, only floors that are safe for a set and either end prove that no skipped test is
    undefined.
    """
    loadings = _find_loadings(entries, size, 1 if definite else FACTOR_ROUNDS)
    variances = 1 - (loadings.astype(float) ** 2).sum(axis=0)
    largest, second = _largest_left(entries, loadings, variances**-0.5, not definite)
    # For three variables, with each entry off by its own error and by the rounding of what the factors take.
    error = 3 * (entries.error + 2 * (len(loadings) + 8) * 2.0**-24)
    if not definite and not (variances * (1 - largest - second) - error > LEAST_FLOOR).all():
        return None
    floors = variances * (1 - largest) - error
    weights = np.divide(1, floors, out=np.zeros(size), where=floors >= USABLE_FLOOR)
    return np.column_stack([weights, loadings[:SHARED_FACTORS].T]).astype(np.float32, order="C")


def _steps(entries: Entries, count: int, size: int) -> list[slice]:
    height = max(entries.per_step // size, 1)
    return [slice(top, min(top + height, count)) for top in range(0, count, height)]


def _find_loadings(entries: Entries, size: int, rounds: int) -> Array:
    """In float32. Any are valid that leave each variable some variance."""
    count = min(size, SAMPLE_SIZE)
    sample = np.arange(count) * size // count
    floors, steps = make_floors(count, 2), _steps(entries, count, size)
    for rows in steps:
        floors.rest[rows, :count] = to_host(entries.block(sample[rows], slice(size))[:, sample])
    n_factors, _ = find_floors(floors, count, 2, rounds, 1.0)
    loadings = np.nan_to_num(floors.loadings[:n_factors, :count])
    if count < size:
        # Each factor is estimated by a weighted sum of the sample, and all variables are projected on those sums.
        sums = loadings / np.maximum(1 - (loadings**2).sum(axis=0), LEAST_VARIANCE)
        covariances = np.zeros((n_factors, size))
        for rows in steps:
            covariances += sums[:, rows] @ to_host(entries.block(sample[rows], slice(size)))
        values, vectors = np.linalg.eigh(covariances[:, sample] @ sums.T)
        whitening = vectors.T / np.sqrt(np.where(values > LEAST_SHARE * abs(values[-1]), values, np.inf))[:, None]
        loadings = (whitening[::-1] @ covariances).astype(np.float32)
    return loadings / np.sqrt(np.maximum((loadings**2).sum(axis=0) / (1 - LEAST_VARIANCE), 1))


def _largest_left(entries: Entries, loadings: Array, scales: Array, wants_second: bool) -> Array:
    """Of each row of what the factors leave, off the diagonal and on the scale of correlations."""
    xp, size = entries.xp, len(scales)
    found, steps = np.zeros((2, size)), _steps(entries, size, size)
    dtype = entries.block(slice(1), slice(1)).dtype
    factors, across = xp.asarray(loadings.astype(dtype)), xp.asarray(scales.astype(dtype))

    def work(tasks: Iterator[int]) -> None:
        for rows in map(steps.__getitem__, tasks):
            sizes, numbers = factors[:, rows].T @ factors, xp.arange(rows.stop - rows.start)
            sizes -= entries.block(rows, slice(size))
            xp.abs(sizes, out=sizes)
            sizes *= across
            sizes[numbers, numbers + rows.start] = 0
            found[0, rows] = to_host(sizes.max(axis=1))
            if wants_second:
                sizes[numbers, sizes.argmax(axis=1)] = 0
                found[1, rows] = to_host(sizes.max(axis=1))

    entries.loop(work, len(steps), 10 * size * size)
    return found * scales
