"""`python -m bench.accuracy [FOLDER]`: how close each rule comes to the truth, on simulations and on known networks."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pc_gpu
from pc_gpu.arrays import Array
from pc_gpu.options import RULES

SETTINGS = ((100, 3), (500, 3), (2000, 4))  # samples, mean degree
VARIABLES, SEEDS, ALPHA = 40, range(12), 0.01


def draw(n: int, degree: float, seed: int) -> tuple[Array, Array]:
    """Kept apart from pc_gpu.simulate, so that these 36 problems stay the same when that changes."""
    rng, shape = np.random.default_rng(seed), (VARIABLES, VARIABLES)
    dag = np.triu(rng.random(shape) < degree / (VARIABLES - 1), 1)
    weights = dag * rng.uniform(0.2, 0.9, shape) * rng.choice([-1, 1], shape)
    data = np.linalg.solve(np.eye(VARIABLES) - weights.T, rng.standard_normal((n, VARIABLES)).T).T
    order = rng.permutation(VARIABLES)
    return data[:, order], dag[order][:, order]


def distance(adjacency: Array, dag: Any) -> int:
    """The pairs whose edge differs from that of the true CPDAG."""
    differs = adjacency != pc_gpu.graph.dag_to_cpdag(dag).toarray()
    return int(np.triu(differs | differs.T).sum())


def causal_learn(data: Array, truth: Array) -> Array:
    from causallearn.search.ConstraintBased.PC import pc

    return pc(data, ALPHA, show_progress=False).G.graph == -1


def ours(data: Array, truth: Array, rule: str = "margin", regulators: bool = False) -> Array:
    """The regulator list is as good as one can be: exactly the variables with children."""
    knowledge = pc_gpu.Knowledge(regulators=np.flatnonzero(truth.any(axis=1))) if regulators else None
    return pc_gpu.pc(data, ALPHA, colliders=rule, knowledge=knowledge).adjacency.toarray()


Method = Callable[[Array, Array], Array]
METHODS: dict[str, Method] = {
    **{rule: partial(ours, rule=rule) for rule in RULES},
    "margin, with regulators": partial(ours, regulators=True),
}


def score(method: Method, n: int, degree: float) -> Array:
    """The mean distance, and the mean share of arrows that are in the true DAG, over the graphs that have any."""
    scores = []
    for seed in SEEDS:
        data, dag = draw(n, degree, seed)
        adjacency = method(data, dag)
        right = dag[adjacency & ~adjacency.T]
        scores.append((distance(adjacency, dag), right.mean() if len(right) else np.nan))
    return np.nanmean(scores, axis=0)


def print_simulations() -> None:
    print("| Method |", *(f"n = {n:,}, degree {degree} |" for n, degree in SETTINGS), "Mean |")
    print("|---" * (len(SETTINGS) + 2) + "|")
    for name, method in {**METHODS, "causal-learn's default": causal_learn}.items():
        scores = [score(method, *setting) for setting in SETTINGS]
        print(
            f"| {name} |", *(f"{errors:.1f} / {precision:.2f} |" for errors, precision in [*scores, np.mean(scores, 0)])
        )


def print_known_networks(folder: Path) -> None:
    """Each .npz file that has `truth`, rows of cause and effect, beside its data X."""
    print("\n| Set (known edges) | Method | Edges | of them known | Arrows on known edges | of them the right way |")
    print("|---" * 6 + "|")
    for file in sorted(folder.glob("*.npz")):
        if "truth" not in (arrays := np.load(file)):
            continue
        truth = np.zeros((arrays["X"].shape[1],) * 2, bool)
        truth[tuple(arrays["truth"].T)] = True
        np.fill_diagonal(truth, False)
        known = truth | truth.T
        for name, method in METHODS.items():
            adjacency = method(arrays["X"], truth)
            edges, arrows = np.triu(adjacency | adjacency.T), adjacency & ~adjacency.T
            counts = (f"{found.sum():,} |" for found in (edges, edges & known, arrows & known, arrows & truth))
            print(f"| {file.stem} ({known.sum() // 2:,}) | {name} |", *counts)


if __name__ == "__main__":
    print_simulations()
    for given in sys.argv[1:]:
        print_known_networks(Path(given))
