"""Keeps each launch short enough for Ctrl-C and for a desktop's watchdog, and its scratch within the memory."""

from collections.abc import Iterator

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cuda.runtime import Gpu
from pc_gpu.backends.splitting import bundle
from pc_gpu.memory import Budget
from pc_gpu.progress import Progress

OPERATIONS_PER_LAUNCH = 1 << 36
SCRATCH_DOUBLES = 1 << 25


class Pacing:
    def __init__(self, gpu: Gpu, progress: Progress, memory: Budget) -> None:
        self.gpu, self.progress, self.memory = gpu, progress, memory
        self.scratch_doubles = min(SCRATCH_DOUBLES, int(memory.total) // 256 + 1)

    def batches(self, count: int, cost_of_each: float, doubles_of_each: int = 0) -> Iterator[slice]:
        size = max(int(min(OPERATIONS_PER_LAUNCH / max(cost_of_each, 1), self.fitting(count, doubles_of_each))), 1)
        return self._paced([slice(start, min(start + size, count)) for start in range(0, count, size)])

    def uneven_batches(self, costs: Array, doubles_of_each: int) -> Iterator[slice]:
        least = OPERATIONS_PER_LAUNCH / self.fitting(len(costs), doubles_of_each)
        if costs.sum() <= OPERATIONS_PER_LAUNCH or costs.max() <= least:
            return self.batches(len(costs), 1, doubles_of_each)
        return self._paced(bundle(np.maximum(costs, least), OPERATIONS_PER_LAUNCH))

    def _paced(self, batches: list[slice]) -> Iterator[slice]:
        for batch in batches:
            if batch.start:
                self.gpu.xp.cuda.get_current_stream().synchronize()
                self.progress.update(batch.start / batches[-1].stop)
            yield batch

    def fitting(self, wanted: int, doubles_of_each: int) -> int:
        """How many get room in the scratch, and at least one."""
        return max(min(wanted, self.scratch_doubles // doubles_of_each if doubles_of_each else wanted), 1)
