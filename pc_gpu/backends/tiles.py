"""The search on a device that cannot hold p x p, from standardised rows (docs/algorithm.md)."""

from contextlib import closing
from itertools import combinations, pairwise

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.crew import Crew, Site
from pc_gpu.backends.device import Device, Marginal, Rules
from pc_gpu.jit import kernel


class Tiles:
    """Levels 0 and 1, with no more than `tile` x `tile` correlations on a device at once."""

    def __init__(self, marginal: Marginal, tile: int, crew: Crew, device: Device) -> None:
        p, r = marginal.correlations.n_variables, marginal.permissions.n_regulators
        self._rules, self._crew, self._resources = marginal.rules, crew, device.resources
        self._p, blocks = p, _ranges(p, tile // 2)
        self._squares = [
            (first, second, first.stop == second.start, first.stop == second.start and second.stop == p)
            for first, second in combinations(blocks, 2)
            if first.start < r
        ]
        self._panels = _ranges(r, max(tile * min(r, tile) // p, 1))

    def thin(self) -> tuple[Array, Array, int]:
        """Level 0's degrees, level 1's edges and its tests.

        Each square first removes the pairs that one of its own variables separates, which is nearly all. Each
        panel then tries its regulators on the pairs that are left.
        """
        squares, panels = f"{len(self._squares)} squares", f"{len(self._panels)} panels"
        fresh = {squares: np.zeros(len(self._squares), bool), panels: np.zeros(len(self._panels), bool)}
        progress, degrees = self._resources.progress, np.zeros(self._p, np.int64)
        with progress.resume(**fresh, edges=np.empty((0, 2), np.int32), degrees=degrees, tests=np.array(0)) as work:

            def finish(kind: str, number: int) -> None:
                work[kind][number] = True
                progress.fraction = (work[squares].mean() + work[panels].mean()) / 2

            progress.fraction = 0
            jobs = [(i, (self._rules, *self._squares[i])) for i in np.flatnonzero(~work[squares]).tolist()]
            with closing(self._crew.map(_thin_square, jobs, len(jobs))) as answers:
                for number, (edges, tests) in answers:
                    self._resources.memory.require_edges(len(work["edges"]) + len(edges), each=48)
                    work.update(edges=np.concatenate([work["edges"], edges]), tests=work["tests"] + tests)
                    finish(squares, number)
            todo = np.flatnonzero(~work[panels]).tolist()
            checks = (((i, work["edges"]), (self._rules, self._panels[i], work["edges"])) for i in todo)
            with closing(self._crew.map(_check_panel, checks, len(todo))) as verdicts:
                for (number, checked), (degrees, separated) in verdicts:
                    kept = ~separated
                    if checked is not work["edges"]:  # another device has thinned them meanwhile
                        kept = np.isin(work["edges"] @ [self._p, 1], checked[kept] @ [self._p, 1], assume_unique=True)
                    # As one number a row, which NumPy picks several times sooner.
                    left = work["edges"].view(np.int64)[:, 0][kept].view(np.int32).reshape(-1, 2)
                    work.update(edges=left, degrees=work["degrees"] + degrees)
                    finish(panels, number)
            return work["degrees"], work["edges"], int(work["tests"])

    def best_single(self, x: Array, y: Array, limit: float) -> Array:
        best, pairs = np.full(len(x), np.inf), np.column_stack([x, y])
        jobs = [(None, (self._rules, limit, panel, pairs)) for panel in self._panels]
        with closing(self._crew.map(_best_in_panel, jobs, len(jobs))) as answers:
            for _, found in answers:
                np.minimum(best, found, out=best)
        return best


def _ranges(count: int, most: int) -> list[range]:
    pieces = -(-count // most)
    return [range(*ends) for ends in pairwise(count * piece // pieces for piece in range(pieces + 1))]


def _thin_square(
    site: Site, rules: Rules, first: range, second: range, within_first: bool, within_second: bool
) -> tuple[Array, int]:
    nodes = np.append(first, second).astype(np.int32)
    permissions, is_first = rules[0].select(nodes, int((nodes < rules[0].n_regulators).sum())), nodes < first.stop
    for side, is_wanted in (is_first, within_first), (~is_first, within_second):
        permissions = permissions if is_wanted else permissions.without_pairs(side, side)
    edges, tests = site.device.first_order_edges(Marginal(site.data.select(nodes), permissions, *rules[1:]))
    site.device.release()
    return nodes.take(edges), tests


def _open_panel(site: Site, rules: Rules, panel: range, pairs: Array) -> tuple[Marginal, Array, Array]:
    """The nodes turned round until the panel leads, and the new numbers of the pairs' ends."""
    p, ends = site.data.n_variables, np.empty((2, len(pairs)), np.int32)
    order = np.roll(np.arange(p, dtype=np.int32), -panel.start)
    _turn(np.ascontiguousarray(pairs, np.int32), panel.start, p, ends)
    return (
        Marginal(site.data.select(order), rules[0].select(order, len(panel)), *rules[1:], is_panel=True),
        ends[0],
        ends[1],
    )


@kernel
def _turn(pairs: Array, start: int, p: int, ends: Array) -> None:
    for i in range(len(pairs)):
        for end in range(2):
            ends[end, i] = pairs[i, end] - start + p * (pairs[i, end] < start)


def _check_panel(site: Site, rules: Rules, panel: range, edges: Array) -> tuple[Array, Array]:
    marginal, x, y = _open_panel(site, rules, panel, edges)
    degrees, separated = site.device.marginal_degrees(marginal), site.device.has_single(marginal, x, y)
    site.device.release()
    return np.roll(degrees, panel.start), separated


def _best_in_panel(site: Site, rules: Rules, limit: float, panel: range, pairs: Array) -> Array:
    best = site.device.best_single(*_open_panel(site, rules, panel, pairs), limit)
    site.device.release()
    return best
