"""Holds a run to its memory: every large allocation is cleared beforehand."""

from collections.abc import Callable

from pc_gpu.lazy import cached_property

# Asking the system what is free would cost a small call more than its search.
UNCHECKED_BYTES = 1 << 26
# What the lists of one level, and the evidence for colliders, take at their peak.
BYTES_PER_EDGE = 160
BYTES_PER_TRIPLE = 320
_THIN_OUT = "Use a smaller alpha, fewer variables or a list of regulators, and no max_level below 2"


class Budget:
    """The bytes that a run may allocate in one place: `limit` or what is `free`, in equal parts among `sharers`."""

    def __init__(self, limit: float | None, free: Callable[[], float], place: str = "memory", sharers: int = 1) -> None:
        self.held = 0.0  # set by the plan, for all that lasts the whole run
        self._limit, self._free, self._place, self._sharers = limit, free, place, sharers

    @cached_property
    def total(self) -> float:
        return min(self._limit or float("inf"), self._free()) / self._sharers

    def fits(self, size: float) -> bool:
        is_unknown = self._limit is None and "total" not in vars(self)
        return (is_unknown and self.held + size <= UNCHECKED_BYTES) or self.held + size <= self.total

    def require(self, size: float, what: str, advice: str) -> None:
        if not self.fits(size):
            has = self.total * self._sharers
            raise MemoryError(
                f"{what} would need {in_units((self.held + size) * self._sharers)} of {self._place}, and "
                f"{'memory_limit' if has == self._limit else 'what is free'} is {in_units(has)}. {advice}"
            )

    def require_edges(self, count: int, each: int = BYTES_PER_EDGE) -> None:
        self.require(count * each, f"a graph of {count:,} edges", _THIN_OUT)

    def require_triples(self, count: int) -> None:
        self.require(count * BYTES_PER_TRIPLE, f"orienting {count:,} triples", _THIN_OUT)


def in_units(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
