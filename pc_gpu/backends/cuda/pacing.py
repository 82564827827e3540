"""Keeps each launch short enough for Ctrl-C and for a desktop's watchdog, and its scratch within the memory."""

from collections.abc import Iterator

from pc_gpu.backends.cuda.runtime import Gpu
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
        for start in range(0, count, size):
            if start:
                self.gpu.xp.cuda.get_current_stream().synchronize()
                self.progress.update(start / count)
            yield slice(start, min(start + size, count))

    def fitting(self, wanted: int, doubles_of_each: int) -> int:
        """How many get room in the scratch, and at least one."""
        return max(min(wanted, self.scratch_doubles // doubles_of_each if doubles_of_each else wanted), 1)
