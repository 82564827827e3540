"""`pc-gpu explain`: why two genes are linked, or are not."""

from argparse import Namespace
from collections.abc import Hashable, Sequence

import numpy as np

import pc_gpu
from pc_gpu.cli.console import show
from pc_gpu.cli.job import find_gene
from pc_gpu.names import first_few
from pc_gpu.result import Result


def explain(arguments: Namespace) -> None:
    result = pc_gpu.load(arguments.results)
    a, b = (find_gene(typed, result.names, "the result") for typed in (arguments.first, arguments.second))
    sepset, (i, j) = result.sepset(a, b), map(result.names.index, (a, b))
    constants = [gene for gene, place in ((a, i), (b, j)) if result._reduction.node[place] < 0]
    if result.skeleton[i, j]:
        facts = _edge(result, a, b, i, j)
    elif sepset is None:
        facts = {"no edge": f"the prior knowledge rules out an edge between {a} and {b}, so they were not tested"}
    elif constants:
        facts = {"no edge": f"{constants[0]} is constant, or explained fully by the covariates"}
    else:
        given = f"given {', '.join(map(str, sepset))}" if sepset else "without conditioning on any gene"
        facts = {"no edge": f"{a} and {b} test as independent {given}"}
        facts |= {"that test": _test(result, [a, b, *sepset])} if sepset else {}
    if not constants and result._reduction.node[i] != result._reduction.node[j]:
        facts["on their own"] = _test(result, [a, b])
    show(
        facts | {"alpha": f"{result.alpha:g}"} | {key: text for key, text in result.summary().items() if key == "notes"}
    )


def _edge(result: Result, a: Hashable, b: Hashable, i: int, j: int) -> dict[str, str]:
    edges = result.edges()
    (edge,) = edges[edges["source"].isin([a, b]) & edges["target"].isin([a, b])].itertuples()
    facts = {"edge": f"{edge.source} {'->' if edge.type == 'directed' else '--'} {edge.target}"}
    if result._reduction.node[i] == result._reduction.node[j] >= 0:
        return facts | {"evidence": "the two are duplicates of each other"}
    facts["weakest test"] = f"partial correlation {edge.partial_correlation:.3f}, p = {edge.p_value:.2g}"
    facts["direction"] = "the data do not tell it" if result.oriented else "the graph was not oriented"
    if edge.type == "directed":
        colliders = result.triples().query("verdict == 'collider'")
        colliders = colliders[colliders["y"] == edge.target]
        partners = [t.z if t.x == edge.source else t.x for t in colliders.itertuples() if edge.source in (t.x, t.z)]
        facts["direction"] = (
            f"{edge.target} is a collider of {edge.source} with {first_few(partners)}"
            if partners
            else "it follows from other arrows or from prior knowledge"
        )
    return facts | (
        {"conflict": "the evidence on the direction clashed, and some arrow was withheld"} if edge.conflict else {}
    )


def _test(result: Result, genes: Sequence[Hashable]) -> str:
    """Of the first two, given the rest."""
    variables = np.array([result.names.index(gene) for gene in genes])
    nodes, signs = result._reduction.node[variables], result._reduction.sign[variables]
    block = result.correlations().block(nodes, nodes) * np.outer(signs, signs)
    data = pc_gpu.Covariance(block, result._problem.effective_samples or 0)
    (r,), (p_value,) = pc_gpu.ci_test(data, 0, 1, [range(2, len(genes))], backend="cpu")
    return f"{'partial ' * (len(genes) > 2)}correlation {r:.3f}, p = {p_value:.2g}"
