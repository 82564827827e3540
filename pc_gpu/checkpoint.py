"""A run's finished work on disk, tied to the data and the options that it came from."""

import errno
import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pc_gpu.archive import DamagedFileError, read_archive, remove_partial_files, write_archive
from pc_gpu.arrays import Array, to_host
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import Dataset
from pc_gpu.options import Options
from pc_gpu.study import Study

FORMAT = 1
SECONDS_BETWEEN_SAVES = 120
HASHED_ENTRIES = 1 << 20


class Checkpoint:
    """`arrays` starts as what the file holds."""

    def __init__(self, path: str | os.PathLike[str], identity: dict[str, Any]) -> None:
        self.arrays: dict[str, Array] = {}
        self._path, self._identity, self._has_warned = Path(path).absolute(), identity, False
        self._saved_at = time.monotonic()
        try:
            header, self.arrays = read_archive(self._path, "checkpoint", FORMAT)
        except FileNotFoundError:
            header = None
        except DamagedFileError as error:
            warn(f"the checkpoint {error}, so the run starts afresh")
            header = None
        if header is not None and (theirs := header["identity"]) != identity:
            keys = ["task"] if theirs["task"] != identity["task"] else identity
            differing = ", ".join(key for key in keys if theirs.get(key) != identity[key])
            raise ValueError(
                f"the checkpoint {path} belongs to a run that differs in: {differing}. Delete it, or choose another"
            )
        remove_partial_files(self._path)
        if header is None:
            self._write(tolerated=(errno.ENOSPC, errno.EDQUOT))

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._saved_at + SECONDS_BETWEEN_SAVES

    def save(self) -> None:
        """A failure must not end a long run, so it only warns."""
        self._write(tolerated=None)

    def _write(self, tolerated: tuple[int, ...] | None) -> None:
        try:
            write_archive(self._path, "checkpoint", {"format": FORMAT, "identity": self._identity}, self.arrays)
        except OSError as error:
            if tolerated is not None and error.errno not in tolerated:
                raise
            if not self._has_warned:
                self._has_warned = True
                warn(f"the checkpoint could not be written ({error}). The run goes on, and keeps the last good one")
        self._saved_at = time.monotonic()


def identify(study: Study, options: Options, task: str) -> dict[str, Any]:
    """All that decides the answer but alpha. It is read from the input, which is the same on every machine."""
    dataset = study.source
    assert isinstance(dataset, Dataset)
    covariates = dataset.covariates[1:] if dataset.covariates else ()
    return {
        "task": task,
        "data": f"{dataset.n_samples} x {dataset.n_variables} {digest(_blocks(dataset))}",
        "knowledge": digest(study.constraints),
        "covariates": digest(covariates),
        "correlation": options.correlation,
        "colliders": options.colliders,
    }


def _blocks(dataset: Dataset) -> Iterable[Array]:
    values, height = dataset.values, max(HASHED_ENTRIES // dataset.n_variables, 1)
    if dataset.is_sparse:
        return values.indptr, values.indices, values.data
    return (to_host(values[top : top + height]) for top in range(0, len(values), height))


def digest(arrays: Iterable[Array]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(repr(array.shape).encode())
        hashed.update(np.ascontiguousarray(array, "<f8").ravel().data)
    return hashed.hexdigest()
