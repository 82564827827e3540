"""`python -m bench.selection`: on simulations, how well frequencies rank edges, and how well the BIC chooses alpha."""

import numpy as np
from scipy import sparse

import pc_gpu
from bench.accuracy import ALPHA, SEEDS, distance
from bench.report import table
from pc_gpu.arrays import Array

SETTINGS = ((40, 100, 3), (40, 500, 3), (200, 100, 2), (200, 500, 3), (1000, 100, 2))  # variables, samples, degree
ALPHAS = (1e-8, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.1)
THRESHOLD = 0.6


def average_precision(is_true: Array, scores: Array, n_true: int) -> float:
    """Edges that tie enter together, and a true edge that is not listed counts as zero."""
    _, rank = np.unique(-scores, return_inverse=True)
    hits, sizes = np.bincount(rank, is_true), np.bincount(rank)
    return float((hits * hits.cumsum() / sizes.cumsum()).sum() / n_true)


def ranking_scores(data: Array, dag: sparse.csr_array) -> list[float]:
    names, truth = range(data.shape[1]), (dag + dag.T).toarray()
    found = pc_gpu.stability(data, ALPHA, names=names)
    single, frequent = pc_gpu.pc(data, ALPHA, names=names).edges(), found.edges()
    liberal = pc_gpu.pc(data, 10 * ALPHA, names=names).edges()
    own = single.merge(frequent, "left", ["source", "target"])["frequency"].fillna(
        single.merge(frequent, "left", left_on=["source", "target"], right_on=["target", "source"])["frequency"]
    )
    rankings = (
        (single, -single["p_value"]),
        (single, own.fillna(0)),
        (liberal, -liberal["p_value"]),
        (frequent, frequent["frequency"]),
    )
    scores = [average_precision(truth[e["source"], e["target"]], by.to_numpy(), dag.nnz) for e, by in rankings]
    consensus = found.consensus(THRESHOLD)
    false = (~truth[consensus.edges["source"], consensus.edges["target"]]).sum()
    return [*scores, len(consensus.edges), false, consensus.false_edge_bound]


def alpha_scores(data: Array, dag: sparse.csr_array) -> list[int]:
    path = pc_gpu.alpha_path(data, ALPHAS)
    errors = {result.alpha: distance(result.adjacency.toarray(), dag) for result in path}
    return [min(errors.values()), errors[path.best.alpha], errors[path.best_extended.alpha]]


def main() -> None:
    rankings, choices = [], []
    for p, n, degree in SETTINGS:
        label, draws = f"{p:,}, {n}, {degree}", [pc_gpu.simulate(p, n, degree, seed=seed) for seed in SEEDS]
        scores = np.mean([ranking_scores(*draw) for draw in draws], axis=0)
        rankings.append([label, *(f"{score:.3f}" for score in scores[:4]), *(f"{count:.1f}" for count in scores[4:])])
        choices.append(
            [label, *(f"{errors:,.1f}" for errors in np.mean([alpha_scores(*draw) for draw in draws], axis=0))]
        )
    first = "Variables, samples, degree"
    ranked = "One run by p-value", "Its edges by frequency", "A run at 0.1 by p-value", "All by frequency"
    print(table("Average precision", [first, *ranked, "Consensus edges", "False", "Bound"], rankings), end="\n\n")
    print(table("Wrong pairs", [first, "The most accurate alpha", "best", "best_extended"], choices))


if __name__ == "__main__":
    main()
