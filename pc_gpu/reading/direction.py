"""Which way round a plain table is. Its shape is no evidence: there may be more genes or more samples."""

from collections.abc import Iterator, Sequence

from pc_gpu.diagnostics import warn
from pc_gpu.reading import words
from pc_gpu.reading.words import Heading

ASK = "say where the variables (genes) are with --variables rows|columns, or variables= in Python"
FEWEST_SYMBOLS = 3


def decide(given: str | None, evidence: dict[str, str]) -> tuple[str, str]:
    """Where the variables are, and why."""
    if given:
        if evidence and given not in evidence:
            warn(f"the variables are read from {given} as asked, but {next(iter(evidence.values()))}")
        return given, "as asked"
    if len(evidence) == 1:
        [(variables, reason)] = evidence.items()
        return variables, f"because {reason}"
    clash = f" ({', but '.join(evidence.values())})" if evidence else ""
    raise ValueError(f"cannot tell which way round the table is{clash}; {ASK}")


def gather(row_names: Sequence[str], column_names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The best reason for each direction that has one. `labels` are the headings of the columns of names."""
    evidence = dict(reversed(list(clues(row_names, column_names, labels))))
    if not row_names and column_names and not evidence and not words.mostly(words.NUMBERED, column_names):
        evidence["columns"] = "only the columns have names"
    return evidence


def clues(row_names: Sequence[str], column_names: Sequence[str], labels: Sequence[str]) -> Iterator[tuple[str, str]]:
    genes_in_rows = False
    for axis, other, names in (("rows", "columns", row_names), ("columns", "rows", column_names)):
        if gene := example_gene(names):
            genes_in_rows |= axis == "rows"
            yield axis, f"the {axis} are named like genes ({gene})"
        if words.mostly(words.SAMPLE_ID, names):
            yield other, f"the {axis} are named like samples ({next(filter(words.SAMPLE_ID.fullmatch, names))})"
    for label in labels:
        kind = words.heading(label)
        # Above a column of genes, as in UCSC Xena's files, "sample" describes the header.
        if kind is Heading.GENES or (kind is Heading.SAMPLES and not genes_in_rows):
            yield "rows" if kind is Heading.GENES else "columns", f"a column is headed {label!r}"


def example_gene(names: Sequence[str]) -> str | None:
    if words.mostly(words.GENE_ID, names):
        return next(filter(words.GENE_ID.fullmatch, names))
    symbols = list(filter(words.GENE_SYMBOL.fullmatch, names[:: len(names) // 2000 + 1]))
    # Samples such as Rab1, Rab2 and Rab3 are one stem, not three genes.
    stems = {symbol[:3].upper() for symbol in symbols}
    return symbols[0] if len(stems) >= FEWEST_SYMBOLS and 100 * len(symbols) >= min(len(names), 1000) else None
