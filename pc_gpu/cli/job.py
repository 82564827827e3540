"""From the command's files and flags to the data and the options of `pc`."""

import difflib
import os
import re
from argparse import Namespace
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pc_gpu.diagnostics import warn
from pc_gpu.knowledge import Knowledge
from pc_gpu.names import Names, first_few
from pc_gpu.options import Options
from pc_gpu.reading import Table, read_names, read_pairs, read_sample_sheet, read_table
from pc_gpu.reading.expression import log_cpm, looks_like_counts, most_variable

# These flags are files, or need the data, and so are not passed on as they are.
_READ_HERE = ("names", "knowledge", "layer", "covariates", "client")
_CODED = re.compile(r"(?i)batch|plate|lane|run|pool|site|donor|patient|subject|group|cluster|type")


class Job(NamedTuple):
    table: Table
    options: dict[str, Any]
    groups: Any
    notes: dict[str, str]  # for the terminal
    record: dict[str, Any]  # the options that only the command has

    @property
    def shareable_notes(self) -> dict[str, str]:
        """Without the examples and the titles, which can name samples."""
        set_aside = "; ".join(phrase.partition(":")[0] for phrase in self.table.set_aside)
        notes = self.notes | {"direction": self.table.direction.partition(",")[0], "set aside": set_aside}
        return {label: text for label, text in notes.items() if text}


@contextmanager
def open_job(arguments: Namespace) -> Iterator[Job]:
    options = {field.name: getattr(arguments, field.name) for field in fields(Options) if field.name not in _READ_HERE}
    Options(**options)
    knowledge = _read_knowledge(arguments)
    table = read_table(arguments.file, arguments.variables, arguments.layer, arguments.sheet)
    shape = f"{len(table.samples):,} samples x {len(table.variables):,} variables"
    notes = {
        "read": f"{shape} from {Path(arguments.file).resolve().name} ({table.format})",
        "direction": table.direction,
    }
    if arguments.names:
        table = table._replace(
            variables=list(map(str, Names(read_names(arguments.names), len(table.variables)).labels))
        )
    table, covariates, phenotypes, groups = _take_columns(table, arguments)
    if arguments.log_cpm:
        table, notes["transform"] = log_cpm(table), "log2(1 + counts per million)"
    elif looks_like_counts(table):
        warn("the values look like raw counts, whose correlations mostly reflect library size; use --log-cpm")
    if arguments.most_variable is not None:
        table = most_variable(table, arguments.most_variable)
    table = _with_variables(table, phenotypes)
    if table.set_aside:
        notes["set aside"] = "; ".join(table.set_aside)
    if len(covariates.columns):
        kinds = {
            name: "a number" if of.dtype.kind in "biuf" else f"{of.nunique()} categories"
            for name, of in covariates.items()
        }
        notes["covariates"] = ", ".join(f"{name} ({kind})" for name, kind in kinds.items())
        options["covariates"] = covariates
    for gene in filter(None, (arguments.cause, arguments.target)):
        find_gene(gene, table.variables)
    record = {name: getattr(arguments, name) for name in ("variables", "layer", "sheet", "log_cpm", "most_variable")}
    record["phenotypes"] = list(phenotypes.columns) or None
    with _connected(arguments.client) as client:
        if arguments.checkpoint is not None:
            Path(arguments.checkpoint).parent.mkdir(parents=True, exist_ok=True)
        yield Job(
            table, options | {"names": table.variables, "knowledge": knowledge, "client": client}, groups, notes, record
        )


def find_gene(typed: str, names: Sequence[Hashable], where: str = "the data") -> Hashable:
    by_text = {str(name): name for name in names}
    if typed not in by_text:
        folded = {text.casefold(): text for text in by_text}
        near = [folded[text] for text in difflib.get_close_matches(typed.casefold(), folded)]
        hint = f"did you mean {' or '.join(near)}?" if near else f"it has {first_few(list(by_text))}"
        raise ValueError(f"{where} has no variable {typed!r}; {hint}")
    return by_text[typed]


def _read_knowledge(arguments: Namespace) -> Knowledge | None:
    paths = {kind: getattr(arguments, kind) for kind in ("tiers", "required", "forbidden", "gaps")}
    given: dict[str, Any] = {kind: read_pairs(path) for kind, path in paths.items() if path is not None}
    if "tiers" in given:
        tiers: dict[float, list[str]] = {}
        for gene, tier in given["tiers"]:
            if not re.fullmatch(r"-?\d+(\.\d+)?", tier):
                raise ValueError(f"{arguments.tiers}: the tier of {gene} must be a number, not {tier!r}")
            tiers.setdefault(float(tier), []).append(gene)
        given["tiers"] = [tiers[tier] for tier in sorted(tiers)]
    if arguments.regulators is not None:
        given["regulators"] = read_names(arguments.regulators)
    return Knowledge(**given) if given else None


def _take_columns(table: Table, arguments: Namespace) -> tuple[Table, pd.DataFrame, pd.DataFrame, Any]:
    """The covariates, phenotypes and groups, from a sample sheet, the file's annotations, or its variables."""
    sources = [] if table.annotations is None else [table.annotations]
    if arguments.sample_sheet is not None:
        sources.insert(0, read_sample_sheet(arguments.sample_sheet, table.samples))
    known = [name for source in sources for name in source.columns]
    wanted = list(arguments.covariates or ())
    if wanted and wanted[0] not in known + table.variables and os.path.exists(wanted[0]):
        sources.insert(0, read_sample_sheet(wanted.pop(0), table.samples))
        wanted, known = wanted or list(sources[0].columns), [*sources[0].columns, *known]
    taken = set()

    def column(name: str) -> Any:
        if name in known:
            return next(source[name] for source in sources if name in source.columns).reset_index(drop=True)
        if name not in table.variables:
            hint = f"the samples' columns are {first_few(known)}" if known else "give --sample-sheet"
            raise ValueError(f"there is no column or file named {name!r}; {hint}")
        taken.add(place := table.variables.index(name))
        values = table.values[:, [place]]
        return pd.Series((values.toarray() if sparse.issparse(values) else values).ravel())

    def columns(given: Sequence[str]) -> dict[str, Any]:
        return {
            name: column(name) for one in given for name in ([one] if one in known else filter(None, one.split(",")))
        }

    covariates = pd.DataFrame({name: _decoded(name, values) for name, values in columns(wanted).items()})
    phenotypes = pd.DataFrame(columns(arguments.phenotypes or ()))
    groups = None if getattr(arguments, "groups", None) is None else column(arguments.groups)
    if taken:
        kept = [place for place in range(len(table.variables)) if place not in taken]
        table = table._replace(values=table.values[:, kept], variables=[table.variables[place] for place in kept])
    return table, covariates, phenotypes, groups


def _decoded(name: str, values: pd.Series) -> pd.Series:
    """A file cannot mark numbers as labels, and batches 1, 2, 3 taken as amounts would leave their effects in."""
    if values.dtype.kind not in "iuf":
        return values
    codes = np.unique(values.dropna())
    if not 2 < len(codes) <= len(values) / 2 or (codes % 1).any():
        return values
    is_count_off = codes[0] in (0, 1) and codes[-1] - codes[0] == len(codes) - 1
    return values.astype("category") if is_count_off or _CODED.search(name) else values


def _with_variables(table: Table, extra: pd.DataFrame) -> Table:
    if not len(extra.columns):
        return table
    if text := [name for name, values in extra.items() if values.dtype.kind not in "biuf"]:
        raise ValueError(f"phenotypes must be numbers, and these are not: {first_few(text)}")
    stack = sparse.hstack if sparse.issparse(table.values) else np.hstack
    values = stack([table.values, extra.to_numpy(float, na_value=np.nan)])
    return table._replace(values=values, variables=[*table.variables, *extra.columns])


@contextmanager
def _connected(scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--client needs Dask. From a clone of pc-gpu, run: pip install ".[dask]"') from None
    if not os.path.isfile(scheduler) and ":" not in scheduler:
        raise ValueError(f"--client needs an address such as tcp://host:8786, or a scheduler file; got {scheduler!r}")
    try:
        client = Client(**{"scheduler_file" if os.path.isfile(scheduler) else "address": scheduler})
    except Exception as error:  # Dask asserts what a scheduler file holds
        raise ValueError(f"--client could not connect through {scheduler} ({error!r})") from None
    with client:
        yield client
