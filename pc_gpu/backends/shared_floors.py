"""One set of variance floors for all nodes of level 2, on either device (docs/algorithm.md).

Floors of a node's own would cost more than its search. Where neighbourhoods are a large part of all variables, these
are nearly as good.
"""

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, to_host
from pc_gpu.backends.cpu.floors import find_floors, make_floors
from pc_gpu.backends.cpu.workers import Workers
from pc_gpu.backends.device import SetSearch
from pc_gpu.config import FACTOR_ROUNDS, SHARED_FACTORS, USABLE_FLOOR
from pc_gpu.correlations import Correlations
from pc_gpu.memory import Budget

# The bound pays from this degree on, and its floors from this many tests for each of their entries.
LEAST_DEGREE, TESTS_PER_ENTRY = 96, 2000
# The operations of an entry's floors, and how many that figure allows for, over all threads.
ENTRY_COST, COST_IN_HAND = 50, 800
ENTRIES_PER_COPY = 1 << 22


class SharedFloors:
    """A device's, kept for the other parts of the level and for its sepsets. `memory` is the host's."""

    def __init__(self, workers: Workers, memory: Budget) -> None:
        self._workers, self._memory = workers, memory
        self.forget()

    def forget(self) -> None:
        self._table: DeviceArray = None
        self._size = 0
        self._found: Array | None = None

    def of(self, correlations: Correlations, search: SetSearch) -> Array | None:
        """As `find_shared_floors`, if the bound pays."""
        # Fewer slots cannot have enough tests, at half a test each per entry.
        if search.level != 2 or len(search.candidates) <= 2 * TESTS_PER_ENTRY:
            return None
        size = int(search.candidates.max()) + 1 if correlations.definite else correlations.n_variables
        if self._table is not correlations.table or size > self._size:
            degrees = np.diff(search.candidate_indptr)
            tests = (np.diff(search.indptr) * (degrees >= LEAST_DEGREE)) @ degrees**2.0 / 2
            # One thread finds the floors while the others wait.
            waiting = max(self._workers.count * (ENTRY_COST + correlations.entry_cost) / COST_IN_HAND, 1)
            if tests <= TESTS_PER_ENTRY * waiting * size * size or not self._memory.fits(
                4 * (size + 128) ** 2 + 8 * min(ENTRIES_PER_COPY, size * size)
            ):
                return None
            self._found = find_shared_floors(correlations, size, self._workers)
            self._table, self._size = correlations.table, size
        return self._found


def find_shared_floors(correlations: Correlations, size: int, workers: Workers) -> Array | None:
    """A row for each of the first `size` variables: 1 / floor or else 0, and then its loadings.

    If the matrix may be indefinite, only floors that are all safe prove that no skipped test is undefined.
    """
    floors, rounds = make_floors(size, 2), 1 if correlations.definite else FACTOR_ROUNDS
    height = max(ENTRIES_PER_COPY // size, 1)
    for rows in (slice(top, min(top + height, size)) for top in range(0, size, height)):
        floors.rest[rows, :size] = to_host(correlations.block(rows, slice(size)))
    ((_, is_safe),) = workers.run(lambda _: find_floors(floors, size, 2, rounds, 1.0), 1, 10 * size * size)
    if not (correlations.definite or is_safe):
        return None
    values, loadings = floors.values[:, :size], floors.loadings[:SHARED_FACTORS, :size]
    weights = np.divide(1, values, out=np.zeros_like(values), where=values >= USABLE_FLOOR)
    return np.concatenate([weights, loadings]).T.copy()
