"""The command's arguments. Nothing slow is imported, so that --help is instant."""

import argparse
from typing import Any, NoReturn

from pc_gpu import __version__
from pc_gpu.options import CHOICES, DEFAULT_ALPHA, DEFAULT_ALPHAS, DEFAULT_RESAMPLES, DEFAULT_THRESHOLD, Options

_DEFAULT = " (default: %(default)s)"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pc-gpu: error: {' '.join(message.split())} (see {self.prog} --help)\n")


class _Numbers(argparse.Action):
    """Takes both `0 1` and `0,1`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        try:
            setattr(namespace, self.dest, [self.const(part) for value in values for part in value.split(",") if part])
        except ValueError:
            raise argparse.ArgumentError(self, f"expected numbers, not {' '.join(values)}") from None


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser("pc-gpu", description="Learn a causal network from expression data with the PC algorithm.")
    parser.add_argument("--version", action="version", version=f"pc-gpu {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=summary, prog=f"pc-gpu {name}", allow_abbrev=False
        )
        command.set_defaults(command=(module, name.replace("-", "_")))
        return command

    run = add("run", "commands", "learn a network from a file, and write a report")
    explain = add("explain", "explain", "show an edge and its evidence, or the set that separated two genes")
    stability = add("stability", "commands", "run, and count how often each edge is found in half-samples")
    path = add("alpha-path", "commands", "run at several alphas, and keep the one with the best BIC")
    effects = add("effects", "commands", "rank the effects of one gene, or the causes of one, from earlier results")
    simulate = add("simulate", "commands", "write simulated expression data to try things on")
    add("info", "info", "show the back ends, the card and the versions, and how to get the GPU working")

    for command in run, stability:
        command.add_argument("--alpha", type=float, default=DEFAULT_ALPHA, help="the level of each test" + _DEFAULT)
    numbers: dict[str, Any] = {"nargs": "+", "action": _Numbers}
    path.add_argument("--alphas", **numbers, const=float, default=DEFAULT_ALPHAS, metavar="ALPHA", help=_DEFAULT)
    path.add_argument("--extended", action="store_true", help="choose by the extended BIC, which suits many genes")
    stability.add_argument("--n-resamples", type=int, default=DEFAULT_RESAMPLES, metavar="N", help=_DEFAULT)
    stability.add_argument("--threshold", type=float, default=DEFAULT_THRESHOLD, help="of the consensus" + _DEFAULT)
    stability.add_argument(
        "--groups", metavar="COLUMN", help="keep samples with the same label, such as donor, together"
    )
    stability.add_argument("--top", type=int, metavar="N", help="causes of --target that each resample selects")
    for command in run, stability, path:
        _add_search(command)
        _add_effects(command.add_argument_group("effects in the report"))
        devices = _add_resources(command.add_argument_group("resources"))
        devices.add_argument("--devices", **numbers, const=int, metavar="N", help="GPUs that share each level")

    for command in explain, effects:
        command.add_argument("results", metavar="DIR", help="a folder of results, or a saved result")
    explain.add_argument("first", metavar="GENE_A")
    explain.add_argument("second", metavar="GENE_B")
    _add_effects(effects)
    effects.add_argument("--out", metavar="DIR", help="write a folder with a report, and not the table to stdout")

    simulate.add_argument("file", metavar="FILE", help="a tab-separated table, with genes in rows")
    simulate.add_argument("--genes", type=int, default=2000, metavar="N", help=_DEFAULT)
    simulate.add_argument("--samples", type=int, default=300, metavar="N", help=_DEFAULT)
    for command in stability, simulate:
        command.add_argument("--seed", type=int, default=0, help=_DEFAULT)
    for command in run, stability, path, effects, simulate:
        command.add_argument("--overwrite", action="store_true", help="replace earlier output")
    return parser


def _add_choice(group: Any, name: str, meaning: str) -> None:
    group.add_argument(f"--{name}", choices=CHOICES[name], default=getattr(Options, name), help=meaning + _DEFAULT)


def _add_search(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="CSV, TSV, xlsx, Parquet, npy, GEO, GCT, h5ad or a 10x folder")
    command.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")

    data = command.add_argument_group("data")
    data.add_argument("--variables", choices=("rows", "columns"), help="where the genes are, if the file does not show")
    data.add_argument("--layer", help='of an h5ad file, or "raw"')
    data.add_argument("--sheet", help="of an xlsx file")
    data.add_argument("--names", metavar="FILE", help="a name per variable, in place of the file's own")
    data.add_argument("--log-cpm", action="store_true", help="turn raw counts into log2(1 + counts per million)")
    data.add_argument("--most-variable", type=int, metavar="N", help="keep the N genes with the largest variance")
    _add_choice(data, "missing", "what missing values lead to")
    data.add_argument(
        "--sample-sheet", metavar="FILE", help="a table with a row per sample, for the flags that name columns"
    )
    data.add_argument(
        "--covariates", nargs="+", metavar="COLUMN", help="condition every test on these, or on all columns of a file"
    )
    data.add_argument(
        "--phenotypes", nargs="+", metavar="COLUMN", help="add these numeric columns as variables, as they are"
    )

    search = command.add_argument_group("search")
    _add_choice(search, "correlation", "the last two use ranks")
    _add_choice(search, "colliders", "the rule that sets arrows")
    search.add_argument("--max-level", type=int, metavar="N", help="the largest conditioning set")
    search.add_argument("--regulators", metavar="FILE", help="a list of the only genes that may have children")
    search.add_argument("--tiers", metavar="FILE", help="gene and tier number; no arrow goes into an earlier tier")
    search.add_argument("--required", metavar="FILE", help="source and target of arrows that must be there")
    search.add_argument("--forbidden", metavar="FILE", help="source and target of arrows that must not")
    search.add_argument("--gaps", metavar="FILE", help="pairs that are not adjacent")


def _add_effects(group: Any) -> None:
    group.add_argument("--cause", metavar="GENE", help="rank the effects of this one on all others")
    group.add_argument("--target", metavar="GENE", help="rank all causes of this one")
    group.add_argument("--standardised", action="store_true", help="in standard deviations, not the data's units")


def _add_resources(group: Any) -> Any:
    _add_choice(group, "backend", "auto takes a usable GPU unless the problem is small")
    group.add_argument("--memory-limit", metavar="SIZE", help="such as 4GB (default: what is free)")
    group.add_argument("--time-limit", type=float, metavar="SECONDS", help="then keep the last finished level")
    group.add_argument("--checkpoint", metavar="FILE", help="keeps finished work; the same command resumes from it")
    group.add_argument("--threads", type=int, metavar="N", help="(default: the CPUs that the job may use)")
    group.add_argument("--client", metavar="SCHEDULER", help="the address or the scheduler file of a Dask cluster")
    group.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="(default: a line per level, and a bar on a terminal)"
    )
    return group
