"""`alpha_path`: PC at several significance levels, and the choice among them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pc_gpu.analyses.bic import bic_scores
from pc_gpu.api import run_alphas
from pc_gpu.arrays import Array
from pc_gpu.diagnostics import warn
from pc_gpu.options import DEFAULT_ALPHAS, Options, check_alpha
from pc_gpu.result import Result
from pc_gpu.sources import CustomTest

if TYPE_CHECKING:
    import pandas

FIGURE_SIZE = (9, 2.8)
EXTENDED_GAMMA = 0.5


class AlphaPath:
    """Several results of one data set. `path[alpha]` is that alpha's.

    Attributes:
        results: In the order of the alphas given.
        best: The result with the lowest BIC.
        best_extended: That with the lowest extended BIC, which suits many variables better.
    """

    def __init__(self, results: list[Result]) -> None:
        self.results = results
        # A search that time cut short is not the graph of its alpha.
        self._scores = np.array(
            [
                [np.nan, np.nan] if result.stopped_by == "time_limit" else bic_scores(result, (0, EXTENDED_GAMMA))
                for result in results
            ]
        )
        if np.isnan(self._scores).all():
            warn("no alpha gave a finished, oriented graph to score, so the smallest one stands as the best")
        self.best, self.best_extended = map(self._lowest, np.nan_to_num(self._scores.T, nan=np.inf))

    def _lowest(self, scores: Array) -> Result:
        """Equal graphs score alike but for rounding, and then the smallest alpha wins."""
        near = np.flatnonzero(np.isclose(scores, scores.min(), rtol=1e-12, atol=1e-9))
        return min((self.results[place] for place in near), key=lambda result: result.alpha)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, alpha: float) -> Result:
        return {result.alpha: result for result in self.results}[alpha]

    def table(self) -> "pandas.DataFrame":
        """Per alpha: edges, how many of them are directed, bic, extended_bic, and whether the search was complete."""
        import pandas

        rows = [
            (result.alpha, result._graph.n_edges, int(result._directed.sum()), *scores, result.complete)
            for result, scores in zip(self.results, self._scores, strict=True)
        ]
        return pandas.DataFrame(rows, columns=["alpha", "edges", "directed", "bic", "extended_bic", "complete"])

    def plot(self, figure: Any = None) -> Any:
        """Edges and BIC against alpha, on a new pyplot figure or the given one. Returns the figure."""
        if figure is None:
            from matplotlib import pyplot

            figure = pyplot.figure(figsize=FIGURE_SIZE, layout="constrained")
        table = self.table().sort_values("alpha")
        panels = (
            ("edges", "edges", None),
            ("bic", "BIC", self.best),
            ("extended_bic", "extended BIC", self.best_extended),
        )
        for axes, (column, label, best) in zip(figure.subplots(1, len(panels)), panels, strict=True):
            axes.plot(table["alpha"], table[column], "o-", color="#0072b2")
            axes.set(xscale="log", xlabel="alpha", ylabel=label)
            if best is not None:
                axes.axvline(best.alpha, color="0.6", linestyle="--")
        return figure

    def __repr__(self) -> str:
        table = self.table().to_string(index=False, formatters={"alpha": "{:g}".format}, float_format="{:,.0f}".format)
        return f"{table}\nBest alpha: {self.best.alpha:g} by BIC, {self.best_extended.alpha:g} by the extended BIC"


def alpha_path(data: Any, alphas: Iterable[float] = DEFAULT_ALPHAS, **options: Any) -> AlphaPath:
    """Run `pc` at each alpha on one set of correlations, and score each graph by the Gaussian BIC.

    Args:
        options: As for `pc`. `time_limit` holds for each alpha, and each has a checkpoint: the path + ".ALPHA".
    """
    chosen = Options(**options)
    if isinstance(alphas, str) or not isinstance(alphas, Iterable):
        raise ValueError(f"alphas must be a list of numbers between 0 and 1, not {alphas!r}")
    levels = list(dict.fromkeys(map(check_alpha, alphas)))
    if not levels:
        raise ValueError("alphas is empty")
    if isinstance(data, CustomTest):
        raise ValueError("the BIC needs data or a Covariance, not an Oracle or a CustomTest")
    checkpoints = [chosen.checkpoint and f"{chosen.checkpoint}.{alpha!r}" for alpha in levels]
    return AlphaPath(run_alphas(data, levels, chosen, checkpoints))
