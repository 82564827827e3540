"""PC-stable, the margin rule and Meek's rules, as naively as they can be written. Every back end must agree."""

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
    def __init__(self, matrix, n_samples, alpha, max_level=None, pool_size=20):
        self.matrix, self.n, self.pool_size = matrix, n_samples, pool_size
        self.statistic = cache(self._statistic)
        self._search(norm.isf(alpha / 2), max_level)
        self.arrows, self.conflicts = set(), set()
        self._orient_colliders()
        self._apply_meek()

    def _statistic(self, x, y, given):
        r = abs(partial_correlation(self.matrix, x, y, given))
        return 1e30 if np.isnan(r) else np.sqrt(self.n - len(given) - 3) * np.arctanh(min(r, 1 - 2.0**-53))

    def _search(self, critical, max_level):
        p = len(self.matrix)
        self.neighbours = [set(range(p)) - {x} for x in range(p)]
        self.sepsets, self.edges_left, self.complete, self.max_size = {}, [], True, min(3, self.n - 4)
        for level in range(self.n - 3):
            if max(map(len, self.neighbours)) <= level:
                break
            if max_level is not None and level > max_level:
                self.complete, self.max_size = False, min(self.max_size, max(max_level, 1))
                break
            frozen = [sorted(of_x) for of_x in self.neighbours]
            for x, y in self.edges():
                sets = {s for end in (x, y) for s in combinations([k for k in frozen[end] if k not in (x, y)], level)}
                least = min((self.statistic(x, y, s) for s in sets), default=np.inf)
                if least <= critical:
                    tied = [s for s in sets if self.statistic(x, y, s) <= least + 1e-12 * np.sqrt(self.n)]
                    self.sepsets[x, y] = least, set().union(*tied)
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
        return [s for end in (x, z) for s in subsets((self._pool(end) | set(extra)) - {x, z}, self.max_size)]

    def _margin(self, x, y, z):
        pool = [(self.statistic(x, z, s), s) for s in self.sets_for(x, z, [y])] + [self.sepsets[x, z]]
        return min((t for t, s in pool if y in s), default=1e30) - min(t for t, s in pool if y not in s)

    def _add_together(self, proposals):
        def clashes(proposal, arrows):
            graph = nx.DiGraph(list(arrows))
            return any(nx.has_path(graph, head, tail) for tail, head in proposal - self.arrows)

        alone = [one for one in proposals if not clashes(one, self.arrows | one)]
        accepted = [one for one in alone if not clashes(one, self.arrows.union(*alone))]
        self.conflicts |= {frozenset(arrow) for one in proposals if one not in accepted for arrow in one}
        self.arrows = self.arrows.union(*accepted)

    def _orient_colliders(self):
        triples = [(x, y, z) for x, z in self.sepsets for y in self.neighbours[x] & self.neighbours[z]]
        ranked = sorted(((self._margin(*triple), triple) for triple in triples), reverse=True)
        groups, previous = [], np.inf
        for margin, (x, y, z) in ranked:
            if margin > 1e-9:
                if previous - margin > 1e-9:
                    groups.append([])
                groups[-1].append({(x, y), (z, y)})
                previous = margin
        for group in groups:
            self._add_together(group)

    def _is_undirected(self, a, b):
        return b in self.neighbours[a] and (a, b) not in self.arrows and (b, a) not in self.arrows

    def _is_demanded(self, a, b):
        others = self.neighbours[a] - {b}
        sides = [c for c in others if self._is_undirected(a, c) and (c, b) in self.arrows]
        return (
            any((c, a) in self.arrows and c not in self.neighbours[b] for c in others)
            or any((a, c) in self.arrows and (c, b) in self.arrows for c in others)
            or any(c not in self.neighbours[d] for c, d in permutations(sides, 2))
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
