"""PC-stable, the collider rules, prior knowledge and Meek's rules, as naively as they can be written."""

from functools import cache
from itertools import combinations, permutations

import networkx as nx
import numpy as np
from scipy.stats import norm


def partial_correlation(matrix, x, y, given):
    """NaN when the test is undefined."""
    ends, given = [x, y], list(given)
    inner, cross = matrix[np.ix_(given, given)], matrix[np.ix_(ends, given)]
    if given and np.linalg.eigvalsh(inner)[0] <= 1e-11:
        return np.nan
    k = matrix[np.ix_(ends, ends)] - cross @ np.linalg.solve(inner, cross.T)
    return k[0, 1] / np.sqrt(k[0, 0] * k[1, 1]) if min(k[0, 0], k[1, 1]) > 1e-10 else np.nan


def subsets(nodes, max_size):
    return [given for size in range(max_size + 1) for given in combinations(sorted(nodes), size)]


class NaivePC:
    def __init__(
        self, matrix, n_samples, alpha, max_level=None, pool_size=20, rule="margin", allowed=None, required=()
    ):
        self.matrix, self.n, self.pool_size, self.rule = matrix, n_samples, pool_size, rule
        self.has_knowledge, self.required = allowed is not None, set(required)
        self.allowed = allowed.copy() if self.has_knowledge else ~np.eye(len(matrix), dtype=bool)
        self.statistic, self.critical = cache(self._statistic), norm.isf(alpha / 2)
        self._search(max_level)
        self.arrows, self.conflicts, self.verdicts = set(self.required), set(), {}
        self.settable = self.allowed.copy()
        forced = {(a, b) for edge in self.edges() for a, b in permutations(edge) if not self.allowed[b, a]}
        self._add_together([{arrow} for arrow in forced])
        for arrow in forced - self.arrows:
            self.settable[arrow] = False
        self._orient_colliders()
        self._apply_meek()

    def _statistic(self, x, y, given):
        r = abs(partial_correlation(self.matrix, x, y, given))
        r = 1 - 2.0**-53 if r > 1 - 1e-10 else r
        return 1e30 if np.isnan(r) else np.sqrt(self.n - len(given) - 3) * np.arctanh(r)

    def _best_set(self, x, y, lists, level):
        """The least statistic and the members of the sets that tie for it, or None if no set separates."""
        sets = {s for end in (x, y) for s in combinations(sorted(lists[end] - {x, y}), level)}
        least = min((self.statistic(x, y, s) for s in sets), default=np.inf)
        tied = [s for s in sets if self.statistic(x, y, s) <= least + 1e-12 * np.sqrt(self.n)]
        return (least, set().union(*tied)) if least <= self.critical else None

    def _search(self, max_level):
        self.neighbours = [set(np.flatnonzero(row).tolist()) for row in self.allowed | self.allowed.T]
        self.sepsets, self.edges_left, self.complete, self.max_size = {}, [], True, self.n - 4
        for level in range(self.n - 3):
            frozen = [{k for k in of_x if self.allowed[k, x]} for x, of_x in enumerate(self.neighbours)]
            if not any(len(frozen[x] - {y}) >= level for x, of_x in enumerate(self.neighbours) for y in of_x):
                break
            if max_level is not None and level > max_level:
                self.complete, self.max_size = False, min(self.max_size, max(max_level, 1))
                break
            for x, y in self.edges():
                if not self.required & {(x, y), (y, x)} and (found := self._best_set(x, y, frozen, level)):
                    self.sepsets[x, y] = found
                    self.neighbours[x].remove(y)
                    self.neighbours[y].remove(x)
            self.edges_left.append(len(self.edges()))

    def edges(self):
        return [(x, y) for x, of_x in enumerate(self.neighbours) for y in sorted(of_x) if x < y]

    def _pool(self, x):
        strengths = sorted((abs(self.matrix[x, k]) for k in self.neighbours[x]), reverse=True)
        cut = strengths[self.pool_size] + 1e-12 if len(strengths) > self.pool_size else -1
        return {k for k in self.neighbours[x] if abs(self.matrix[x, k]) > cut}

    def sets_for(self, x, z, extra=()):
        return [s for end in (x, z) for s in subsets((self._pool(end) | set(extra)) - {x, z}, min(3, self.max_size))]

    def _judge(self, x, y, z):
        """The verdict and the margin."""
        if not self.allowed[y, x] and not self.allowed[y, z]:
            return "collider", np.nan
        sepset = self.sepsets.get((x, z))
        if sepset is None:
            if not (self.allowed[x, y] and self.allowed[z, y]):
                return "noncollider", np.nan
            sizes = range(min(self.max_size, len(self.matrix)) + 1)
            sepset = next(filter(None, (self._best_set(x, z, self.neighbours, size) for size in sizes)), None)
        sets = self.sets_for(x, z, [y])
        if self.rule in ("conservative", "majority"):
            sets = [s for end in (x, z) for s in subsets(self.neighbours[end], min(self.max_size, len(self.matrix)))]
        pool = [(self.statistic(x, z, s), s) for s in sets] + ([sepset] if sepset else [])
        margin = min((t for t, s in pool if y in s), default=1e30) - min(t for t, s in pool if y not in s)
        votes = [y in s for s in sets if self.statistic(x, z, s) <= self.critical]
        if self.rule in ("margin", "sepset"):
            if sepset is None:
                return "ambiguous", margin
            return "collider" if (
                margin > 1e-9 if self.rule == "margin" else y not in sepset[1]
            ) else "noncollider", margin
        share = np.mean(votes) if votes else 0.5
        if share == 0.5 or (self.rule == "conservative" and 0 < share < 1):
            return "ambiguous", margin
        return "collider" if share < 0.5 else "noncollider", margin

    def _add_together(self, proposals):
        def clashes(proposal, arrows):
            graph = nx.DiGraph(list(arrows))
            return any(
                not self.settable[tail, head] or nx.has_path(graph, head, tail) for tail, head in proposal - self.arrows
            )

        alone = [one for one in proposals if not clashes(one, self.arrows | one)]
        accepted = [one for one in alone if not clashes(one, self.arrows.union(*alone))]
        self.conflicts |= {frozenset(arrow) for one in proposals if one not in accepted for arrow in one}
        self.arrows = self.arrows.union(*accepted)

    def _orient_colliders(self):
        triples = [(x, y, z) for y, of_y in enumerate(self.neighbours) for x, z in combinations(sorted(of_y), 2)]
        self.verdicts = {(x, y, z): self._judge(x, y, z) for x, y, z in triples if z not in self.neighbours[x]}
        tested = [(margin, triple) for triple, (_, margin) in self.verdicts.items() if not np.isnan(margin)]
        groups, previous = [], np.inf
        for margin, (x, y, z) in sorted(tested, reverse=True):
            if self.verdicts[x, y, z][0] == "collider":
                if previous - margin > 1e-9:
                    groups.append([])
                groups[-1].append({(x, y), (z, y)})
                previous = margin
        for group in groups:
            self._add_together(group)

    def _is_undirected(self, a, b):
        return b in self.neighbours[a] and (a, b) not in self.arrows and (b, a) not in self.arrows

    def _is_clear(self, x, y, z):
        """Whether x - y - z is unshielded and not ambiguous."""
        return self.verdicts.get((min(x, z), y, max(x, z)), ["ambiguous"])[0] != "ambiguous"

    def _is_demanded(self, a, b):
        others = self.neighbours[a] - {b}
        sides = [c for c in others if self._is_undirected(a, c)]
        parents = [c for c in others if (c, b) in self.arrows]
        return (
            any((c, a) in self.arrows and self._is_clear(c, a, b) for c in others)
            or any((a, c) in self.arrows for c in parents)
            or any(self._is_clear(c, a, d) for c, d in permutations(set(sides) & set(parents), 2))
            or (
                self.has_knowledge
                and any((d, c) in self.arrows and self._is_clear(d, a, b) for c in parents for d in sides)
            )
        )

    def _apply_meek(self):
        settled = set()
        while True:
            open_edges = [
                edge for edge in self.edges() if self._is_undirected(*edge) and frozenset(edge) not in settled
            ]
            demands = {(a, b) for edge in open_edges for a, b in permutations(edge) if self._is_demanded(a, b)}
            if not demands:
                return
            settled |= set(map(frozenset, demands))
            self.conflicts |= {frozenset((a, b)) for a, b in demands if (b, a) in demands}
            self._add_together([{(a, b)} for a, b in demands if (b, a) not in demands])

    def adjacency(self):
        matrix = np.zeros(self.matrix.shape, bool)
        for x, y in self.edges():
            matrix[x, y], matrix[y, x] = (y, x) not in self.arrows, (x, y) not in self.arrows
        return matrix
