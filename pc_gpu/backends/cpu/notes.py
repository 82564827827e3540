"""Where a search that collects keeps the members of its sets: a row for the slot at hand, and then one list."""

import math
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.workers import claim, make_queue
from pc_gpu.backends.device import Findings, SetSearch
from pc_gpu.config import CORRELATION_TIE
from pc_gpu.jit import helper, inline

BYTES_PER_NOTE = 24


class Notes(NamedTuple):
    """All threads share the list, whose columns are those of Findings."""

    slots: Array
    members: Array
    values: Array
    counter: Array  # it runs on when the list is full
    least: Array  # one thread's own, per candidate: the least |r| noted, or infinity

    @classmethod
    def with_room(cls, room: int) -> "Notes":
        return cls(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room), make_queue(), np.empty(0))

    def for_thread(self, max_degree: int) -> "Notes":
        return Notes(*self[:-1], np.full(max_degree, np.inf)) if len(self.slots) else self

    @property
    def n_noted(self) -> int:
        return int(self.counter[0])

    def findings(self, tests: int) -> Findings:
        return Findings(tests, self.slots[: self.n_noted], self.members[: self.n_noted], self.values[: self.n_noted])


NO_NOTES = Notes.with_room(0)


@inline
def note(notes: Notes, place: int, r: float) -> None:
    notes.least[np.uint64(place)] = min(notes.least[np.uint64(place)], r)


@helper
def list_notes(notes: Notes, search: SetSearch, slot: int, candidates: Array) -> None:
    """After a slot's search: keep the members that are still within its limit, and clear the row."""
    limit = search.limits[min(slot, search.mirror[slot])] + CORRELATION_TIE
    for place in range(np.uint64(len(candidates))):
        if notes.least[place] <= limit:
            i = claim(notes.counter)
            if i < len(notes.slots):
                notes.slots[i], notes.members[i], notes.values[i] = slot, candidates[place], notes.least[place]
        notes.least[place] = math.inf
