"""Each analysis as a table of the output folder and a section of the report."""

from collections.abc import Hashable

from pc_gpu.analyses.frequencies import Consensus, Stability
from pc_gpu.analyses.path import FIGURE_SIZE, AlphaPath
from pc_gpu.outputs import Analysis
from pc_gpu.result import Result


def of_stability(found: Stability, consensus: Consensus) -> Analysis:
    explanation = (
        f"How often each pair was linked in {found.n_resamples:,} random halves of the samples, and how often with an "
        f"arrow forward, an arrow backward or none. {consensus}"
    )
    options = found.options | {"threshold": consensus.threshold, "false_edge_bound": consensus.false_edge_bound}
    return Analysis("stability", "Edge stability", explanation, found.edges(), None, options)


def of_stable_causes(found: Stability) -> Analysis:
    target, top = found.options["target"], found.options["top"]
    explanation = (
        f"How often each gene was among the {top} with the largest lower bound on its effect on {target}, in standard "
        "deviations. false_bound bounds the expected number of false causes from the top of the table down to that "
        "frequency, under the same assumptions as for edges."
    )
    return Analysis("causes", f"Stable causes of {target}", explanation, found.causes(), None, found.options)


def of_alpha_path(path: AlphaPath, extended: bool) -> Analysis:
    from matplotlib.figure import Figure

    explanation = (
        f"The BIC weighs fit against the number of edges, and is lowest at alpha {path.best.alpha:g}. Among many genes "
        "it favours too dense a network. The extended BIC also charges for the choice of each edge, and is lowest at "
        f"{path.best_extended.alpha:g}. This report shows the network of the {'latter' if extended else 'former'}."
    )
    options = {"alphas": [result.alpha for result in path], "extended": extended}
    return Analysis(
        "alpha_path",
        "Choice of alpha",
        explanation,
        path.table(),
        path.plot(Figure(FIGURE_SIZE, layout="constrained")),
        options,
    )


def of_effects(result: Result, role: str, gene: Hashable, standardised: bool) -> Analysis:
    """`role` says whether the gene is the "cause" or the "target"."""
    name, rank = ("effects", result.effects) if role == "cause" else ("causes", result.causes)
    unit = "standard deviation" if standardised else "unit"
    explanation = (
        f"How far the target would move if the cause were raised by one {unit}. Undirected edges leave several "
        "answers, from minimum to maximum, and lower_bound is the smallest in size. "
        "They assume all that arrows do, so use them to choose experiments."
    )
    options = {role: str(gene), "standardised": standardised}
    return Analysis(
        name, f"{name.title()} of {gene}", explanation, rank(gene, standardised=standardised), None, options
    )
