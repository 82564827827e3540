"""The subcommands that write results."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import pc_gpu
from pc_gpu.analyses.frequencies import check_threshold
from pc_gpu.cli import sections
from pc_gpu.cli.console import show
from pc_gpu.cli.job import Job, find_gene, open_job
from pc_gpu.jit import working_clock
from pc_gpu.options import check_alpha, check_count
from pc_gpu.outputs import Analysis, check_folder, write_folder, write_table
from pc_gpu.result import Result


def run(arguments: Namespace) -> None:
    _check(arguments, [arguments.alpha])
    with open_job(arguments) as job:
        _deliver(pc_gpu.pc(job.table.values, arguments.alpha, **job.options), job, arguments)


def stability(arguments: Namespace) -> None:
    _check(arguments, [arguments.alpha])
    check_threshold(arguments.threshold)
    for name, least in ("n_resamples", 1), ("seed", 0), ("top", 1):
        if getattr(arguments, name) is not None:
            check_count(name, getattr(arguments, name), least)
    with open_job(arguments) as job:
        # All the samples give a denser graph than half of them, so if a run fails, this one does.
        limit, start = arguments.time_limit, working_clock()
        result = pc_gpu.pc(job.table.values, arguments.alpha, **job.options | {"time_limit": limit and limit / 2})
        own = {name: getattr(arguments, name) for name in ("n_resamples", "seed", "target", "top")}
        own |= {"groups": job.groups, "checkpoint": arguments.checkpoint and f"{arguments.checkpoint}.stability"}
        own["time_limit"] = limit and round(max(limit - (working_clock() - start), limit / 2), 3)
        found = pc_gpu.stability(job.table.values, arguments.alpha, **job.options | own)
    consensus = found.consensus(arguments.threshold)
    analyses = [sections.of_stability(found, consensus)]
    if arguments.target is not None:
        analyses.append(sections.of_stable_causes(found))
    summary = f"{len(consensus.edges):,} edges in {arguments.threshold:.0%} or more of {found.n_resamples} half-samples"
    _deliver(
        result, job, arguments, analyses, stable=f"{summary}; at most {consensus.false_edge_bound:.3g} expected false"
    )


def alpha_path(arguments: Namespace) -> None:
    _check(arguments, arguments.alphas)
    with open_job(arguments) as job:
        path = pc_gpu.alpha_path(job.table.values, arguments.alphas, **job.options)
    print(path, end="\n\n")
    _deliver(
        path.best_extended if arguments.extended else path.best,
        job,
        arguments,
        [sections.of_alpha_path(path, arguments.extended)],
    )


def effects(arguments: Namespace) -> None:
    if (arguments.cause is None) == (arguments.target is None):
        raise ValueError("give either --cause or --target")
    if arguments.out is not None:
        source = Path(arguments.results).resolve()
        if Path(arguments.out).resolve() == (source if source.is_dir() else source.parent):
            raise ValueError("--out must be another folder, or the earlier report would be lost")
        check_folder(arguments.out, arguments.overwrite)
    result = pc_gpu.load(arguments.results)
    analysis = _rank(result, "cause" if arguments.target is None else "target", arguments)
    if arguments.out is None:
        write_table(analysis.table, sys.stdout, result.options | analysis.options)
    else:
        write_folder(result, arguments.out, overwrite=arguments.overwrite, analyses=[analysis])
        show(_where(arguments.out, [analysis]))


def simulate(arguments: Namespace) -> None:
    if os.path.lexists(arguments.file) and not arguments.overwrite:
        raise FileExistsError(f"{arguments.file} exists; choose another name or use --overwrite")
    if not {".tsv", ".csv", ".txt"} & set(Path(arguments.file).suffixes):
        raise ValueError(f"simulate writes text, so the name must have .tsv, .csv or .txt; got {arguments.file}")
    data, dag = pc_gpu.simulate(arguments.genes, arguments.samples, degree=2, seed=arguments.seed)
    genes = pd.Index([f"G{number + 1}" for number in range(arguments.genes)], name="gene")
    table = pd.DataFrame(data.T, genes, [f"sample_{number + 1}" for number in range(arguments.samples)])
    table.round(4).to_csv(arguments.file, sep="," if ".csv" in Path(arguments.file).suffixes else "\t")
    print(f"Wrote {arguments.file}: {len(genes):,} genes x {len(data):,} samples from a network of {dag.nnz:,} arrows")


def _check(arguments: Namespace, alphas: Sequence[float]) -> None:
    """What can be refused before the file is read."""
    for alpha in alphas:
        check_alpha(alpha)
    check_folder(arguments.out, arguments.overwrite)


def _rank(result: Result, role: str, arguments: Namespace) -> Analysis:
    gene = find_gene(getattr(arguments, role), result.names, "the result")
    return sections.of_effects(result, role, gene, arguments.standardised)


def _deliver(result: Result, job: Job, arguments: Namespace, given: Sequence[Analysis] = (), **facts: str) -> None:
    result.options |= job.record
    analyses, failure = list(given), None
    for role, name in ("cause", "effects"), ("target", "causes"):
        if getattr(arguments, role) is not None and all(analysis.name != name for analysis in analyses):
            try:
                analyses.append(_rank(result, role, arguments))
            except ValueError as error:
                failure = error  # the search is worth keeping all the same
    write_folder(
        result, arguments.out, overwrite=arguments.overwrite, data_notes=job.shareable_notes, analyses=analyses
    )
    show(job.notes | result.summary() | facts | _where(arguments.out, analyses))
    if failure is not None:
        raise failure


def _where(folder: str, analyses: Sequence[Analysis]) -> dict[str, str]:
    files = ["edges.tsv", "graph.graphml", "result.npz", *(f"{analysis.name}.tsv" for analysis in analyses)]
    return {"results": f"{Path(folder, 'report.html')}, beside {', '.join(files)}"}
