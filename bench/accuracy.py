"""`python -m bench.accuracy`: how close our arrows and causal-learn's come to the truth on simulated networks."""

from typing import Any

import numpy as np

import pc_gpu
from pc_gpu.arrays import Array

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


def causal_learn(data: Array) -> Array:
    from causallearn.search.ConstraintBased.PC import pc

    return pc(data, ALPHA, show_progress=False).G.graph == -1


def score_setting(n: int, degree: float) -> Array:
    """Rows: pc-gpu and causal-learn. Columns: mean distance, and mean share of arrows that are in the true DAG."""
    scores = np.zeros((2, 2))
    for seed in SEEDS:
        data, dag = draw(n, degree, seed)
        for row, adjacency in enumerate([pc_gpu.pc(data, ALPHA).adjacency.toarray(), causal_learn(data)]):
            scores[row] += distance(adjacency, dag), dag[adjacency & ~adjacency.T].mean()
    return scores / len(SEEDS)


def main() -> None:
    print(
        "| Samples, degree | pc-gpu: distance | precision | causal-learn: distance | precision |\n|---|---|---|---|---|"
    )
    rows = {f"{n:,}, {degree}": score_setting(n, degree) for n, degree in SETTINGS}
    for label, scores in {**rows, "Mean": np.mean(list(rows.values()), axis=0)}.items():
        print(f"| {label} |", *(f"{errors:.1f} | {precision:.2f} |" for errors, precision in scores))


if __name__ == "__main__":
    main()
