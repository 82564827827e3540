"""What `stability` returns: how often each edge, direction and cause was selected."""

from collections.abc import Hashable
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from pc_gpu.analyses.halves import BACKWARD, FORWARD, KINDS, UNDIRECTED, Outcome
from pc_gpu.arrays import Array
from pc_gpu.config import MARGIN_TIE
from pc_gpu.constraints import Constraints
from pc_gpu.graph.arrows import add_together, no_arrows
from pc_gpu.graph.matrices import write_pdag
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.names import Names
from pc_gpu.options import DEFAULT_THRESHOLD
from pc_gpu.result import EDGE_TYPES

if TYPE_CHECKING:
    import pandas

ASSUMPTIONS = (
    "The bound (Meinshausen and Buhlmann 2010) assumes independent samples or groups, that all false edges are equally "
    "likely to be selected, and that PC does no worse than guessing. It does not bound biological error: an edge from "
    "a hidden confounder or a batch is stable too."
)


class Counts(NamedTuple):
    keys: Array  # sorted
    times: Array
    degenerate: Array  # flags of the variables that were ever constant, and of those that were ever duplicates
    in_top: Array  # per variable
    summed_bounds: Array
    numbers: Array  # of resamples, and of unoriented ones


class Tally:
    """Running counts, whose size is that of the answer. It is replaced whole, so Ctrl-C finds it consistent."""

    def __init__(self, p: int, top: int, saved: dict[str, Array]) -> None:
        empty = np.empty(0, np.int64)
        fresh = empty, empty, np.zeros((2, p), bool), np.zeros(p, np.int64), np.zeros(p), np.zeros(2, np.int64)
        self.counts, self._top = Counts(**saved) if saved else Counts(*fresh), top

    @property
    def n_resamples(self) -> int:
        return int(self.counts.numbers[0])

    @property
    def n_unoriented(self) -> int:
        return int(self.counts.numbers[1])

    @property
    def degenerate(self) -> Array:
        return self.counts.degenerate

    def arrays(self) -> dict[str, Array]:
        return self.counts._asdict()

    def add(self, outcomes: list[Outcome], n_resamples: int) -> None:
        keys, times, degenerate, in_top, summed, numbers = map(np.copy, self.counts)
        found, repeats = np.unique_counts(np.concatenate([outcome.keys for outcome in outcomes]))
        places = np.searchsorted(keys, found)
        is_known = np.append(keys, -1)[places] == found
        times[places[is_known]] += repeats[is_known]
        keys, times = (
            np.insert(old, places[~is_known], new[~is_known]) for old, new in ((keys, found), (times, repeats))
        )
        for outcome in outcomes:
            degenerate[0, outcome.constants] = degenerate[1, outcome.duplicates] = True
            if (bounds := outcome.lower_bounds) is not None:
                # Causes that tie across the last place are all left out, so column order cannot matter.
                in_top += bounds > (np.sort(bounds)[-self._top - 1] if self._top < len(bounds) else 0) + MARGIN_TIE
                summed += bounds
        numbers += [n_resamples, sum(outcome.n_unoriented for outcome in outcomes)]
        self.counts = Counts(keys, times, degenerate, in_top, summed, numbers)


class Consensus(NamedTuple):
    """The edges found at least `threshold` of the time. It has no directed cycle, but need not be a CPDAG."""

    edges: "pandas.DataFrame"
    adjacency: sparse.csr_array
    threshold: float
    false_edge_bound: float  # on the expected number of false edges among them
    assumptions: str = ASSUMPTIONS

    def __repr__(self) -> str:
        return (
            f"{len(self.edges):,} edges have a frequency of {self.threshold:g} or more, of which at most "
            f"{self.false_edge_bound:.3g} are expected to be false. {self.assumptions}"
        )


class Stability:
    """Attributes: `names`, `alpha`, `n_resamples`, `options`, and `complete`, which `time_limit` can make False."""

    def __init__(
        self,
        tally: Tally,
        names: Names,
        constraints: Constraints,
        target: int | None,
        options: dict[str, Any],
        complete: bool,
    ) -> None:
        self.alpha, self.n_resamples, self.options, self.complete = (
            options["alpha"],
            tally.n_resamples,
            options,
            complete,
        )
        self._names, self._constraints, self._target, self._counts = names, constraints, target, tally.counts

    @property
    def names(self) -> list[Hashable]:
        return self._names.labels

    def _pairs(self) -> tuple[Array, Array]:
        """Each pair along its more frequent arrow, most frequent first; and its count of each kind."""
        keys, kinds = np.divmod(self._counts.keys, KINDS)
        keys, pair = np.unique(keys, return_inverse=True)
        ends, times = np.column_stack(np.divmod(keys, len(self._names))), np.zeros((len(keys), KINDS), np.int64)
        times[pair, kinds] = self._counts.times
        turned = times[:, BACKWARD] > times[:, FORWARD]
        ends[turned], times[turned] = ends[turned, ::-1], times[turned][:, [BACKWARD, FORWARD, UNDIRECTED]]
        order = np.argsort(-times.sum(axis=1), kind="stable")
        return ends[order], times[order]

    def edges(self) -> "pandas.DataFrame":
        """Every pair that was ever adjacent: source, target, frequency, and its parts forward, backward, undirected."""
        import pandas

        ends, times = self._pairs()
        shares = dict(zip(("forward", "backward", "undirected"), times.T / self.n_resamples, strict=True))
        source, target = map(self._names.take, ends.T)
        return pandas.DataFrame(
            {"source": source, "target": target, "frequency": times.sum(axis=1) / self.n_resamples, **shares}
        )

    def consensus(self, threshold: float = DEFAULT_THRESHOLD) -> Consensus:
        """An edge is directed if that one direction reaches the threshold too, and closes no cycle."""
        check_threshold(threshold)
        (ends, times), table, p = self._pairs(), self.edges(), len(self._names)
        is_kept = table["frequency"].to_numpy() >= threshold
        graph, table = Neighbours.from_edges(p, ends[is_kept]), table[is_kept]
        arrows, slots = no_arrows(graph), graph.find(*ends[is_kept].T)
        add_together(arrows, slots[table["forward"].to_numpy() >= threshold])
        table = table.assign(type=np.array(EDGE_TYPES)[arrows.directed[slots].astype(int)])
        n_pairs = self._constraints.count_open_pairs(np.flatnonzero(~self._counts.degenerate[0]))
        bound = _false_selections(times.sum() / self.n_resamples, n_pairs, threshold)
        return Consensus(table, write_pdag(graph, arrows.directed), float(threshold), float(bound))

    def causes(self) -> "pandas.DataFrame":
        """CStaR: cause, the frequency with which it was among the `top`, mean_lower_bound and false_bound.

        Effects are standardised. `false_bound` bounds the expected number of false causes down to that frequency.
        """
        import pandas

        if self._target is None:
            raise ValueError("causes are ranked while resampling; call stability with target=")
        frequency, mean = self._counts.in_top / self.n_resamples, self._counts.summed_bounds / self.n_resamples
        order = np.lexsort((-mean.round(9), -frequency))
        order = order[order != self._target]
        n_candidates = int(self._constraints.regulator[order].sum())
        bound = _false_selections(frequency.sum(), n_candidates, np.where(frequency > 0.5, frequency, np.nan))
        columns = {"frequency": frequency, "mean_lower_bound": mean, "false_bound": bound}
        return pandas.DataFrame({"cause": self._names.take(order), **{name: of[order] for name, of in columns.items()}})

    def __repr__(self) -> str:
        pairs = len(np.unique(self._counts.keys // KINDS))
        return f"Stability of {pairs:,} edges over {self.n_resamples:,} half-samples at alpha {self.alpha:g}"


def check_threshold(threshold: Any) -> None:
    if not isinstance(threshold, Real) or not 0.5 < float(threshold) <= 1:
        raise ValueError(f"threshold must be above 0.5 and at most 1, not {threshold!r}")


def _false_selections(mean_selected: float, n_candidates: int, threshold: Any) -> Any:
    return mean_selected**2 / ((2 * threshold - 1) * max(n_candidates, 1))
