"""What the level loop keeps in a checkpoint: each finished level's answer, and the work on the next."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.checkpoint import Checkpoint
from pc_gpu.progress import Progress

_WORK = "work: "


class Answer(NamedTuple):
    """Level 0 finds the number of edges and whether level 1 has tests; level 1, the edges; others, flags by slot."""

    found: Array
    tests: int
    undefined: bool = False
    seconds: float = 0


class Journal:
    def __init__(self, checkpoint: Checkpoint | None, progress: Progress) -> None:
        self._checkpoint, self._progress = checkpoint, progress

    def recall(self, level: int) -> Answer | None:
        """For the first level that has no answer, this hands its unfinished work to the back end."""
        if self._checkpoint is None:
            return None
        arrays = self._checkpoint.arrays
        if f"level {level}" in arrays:
            tests, undefined, seconds = arrays[f"level {level} numbers"].tolist()
            return Answer(arrays[f"level {level}"], int(tests), bool(undefined), seconds)
        self._progress.work = {key.removeprefix(_WORK): arrays[key].copy() for key in arrays if key.startswith(_WORK)}
        return None

    def record(self, level: int, answer: Answer) -> None:
        if self._checkpoint is not None:
            self._save({f"level {level}": answer.found, f"level {level} numbers": np.array(answer[1:], float)})

    def record_work(self) -> None:
        if self._checkpoint is not None and self._progress.work:
            self._save({_WORK + key: np.array(array) for key, array in self._progress.work.items()})

    def record_work_if_due(self) -> None:
        if self._checkpoint is not None and self._checkpoint.is_due:
            self.record_work()

    def _save(self, news: dict[str, Array]) -> None:
        if self._checkpoint is not None:
            answers = {key: array for key, array in self._checkpoint.arrays.items() if not key.startswith(_WORK)}
            self._checkpoint.arrays = answers | news
            self._checkpoint.save()
