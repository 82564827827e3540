"""Preparing counts: a transform, and a choice of genes. Sparse matrices stay sparse."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array
from pc_gpu.names import first_few
from pc_gpu.reading.table import Table

ENTRIES_PER_STEP = 1 << 22
# Salmon and RSEM share some reads between genes, so their counts are not all whole.
WHOLE_SHARE = 0.5
# Genotypes and ratings are small whole numbers too.
SMALLEST_TOP_COUNT = 10


def looks_like_counts(table: Table) -> bool:
    """Nothing is negative, and most of the values above 0 are whole numbers."""
    values = table.values.tocsr().data[:, None] if sparse.issparse(table.values) else table.values
    whole = positive = top = 0
    for _, block in blocks(values):
        if (block < 0).any():
            return False
        above = block[block > 0]
        whole += int(np.count_nonzero(above == np.round(above)))
        positive, top = positive + len(above), above.max(initial=top)
    return bool(top > SMALLEST_TOP_COUNT and whole > WHOLE_SHARE * positive)


def log_cpm(table: Table) -> Table:
    """log2(1 + counts per million). A sample's total is that of its values that are not missing."""
    is_sparse = sparse.issparse(table.values)
    values = sparse.csr_array(table.values, dtype=float, copy=True) if is_sparse else table.values.astype(float)
    entries = values.data if is_sparse else values
    if (wrong := (entries < 0) | np.isinf(entries)).any():
        column = values.indices[wrong][0] if is_sparse else np.flatnonzero(wrong.any(axis=0))[0]
        raise ValueError(
            f"log-CPM needs counts, but {table.variables[column]} has a negative or infinite value; "
            "the data may be transformed already"
        )
    missing = np.isnan(entries)
    entries[missing] = 0
    totals = values.sum(axis=1)
    if not totals.all():
        empty = [table.samples[sample] for sample in np.flatnonzero(totals == 0)]
        raise ValueError(f"log-CPM is undefined for samples without any counts; remove {first_few(empty)}")
    entries *= np.repeat(1e6 / totals, np.diff(values.indptr)) if is_sparse else 1e6 / totals[:, None]
    np.log1p(entries, out=entries)
    entries /= np.log(2)
    entries[missing] = np.nan
    return table._replace(values=values)


def most_variable(table: Table, count: int) -> Table:
    """The `count` variables with the largest variance, in the table's order. Missing values are left out of it."""
    if count < 1:
        raise ValueError(f"the number of most variable genes must be at least 1; got {count}")
    if count >= len(table.variables):
        return table
    values = sparse.csr_array(table.values) if sparse.issparse(table.values) else table.values
    with np.errstate(invalid="ignore", divide="ignore"):
        variances = sparse_variances(values) if sparse.issparse(values) else dense_variances(values)
    # NaN sorts last, and ties go to the earlier variable.
    kept = np.sort(np.argsort(-variances, kind="stable")[:count])
    return table._replace(
        values=values[:, kept],
        variables=[table.variables[column] for column in kept],
        set_aside=[*table.set_aside, f"{len(variances) - count:,} less variable genes"],
    )


def dense_variances(values: Array) -> Array:
    variances = np.empty(values.shape[1])
    for where, block in blocks(values.T):
        present = np.count_nonzero(~np.isnan(block), axis=1)
        deviations = block - (np.nansum(block, axis=1, dtype=float) / present)[:, None]
        variances[where] = np.nansum(deviations**2, axis=1) / np.where(present > 1, present - 1, np.nan)
    return variances


def sparse_variances(values: sparse.csr_array) -> Array:
    height, width = values.shape
    absent, present, sums, squares = (np.full(width, start, float) for start in (height, height, 0, 0))
    for where, block in blocks(values.data):
        columns, missing = values.indices[where], np.isnan(block)
        absent -= np.bincount(columns, minlength=width)
        present -= np.bincount(columns[missing], minlength=width)
        sums += np.bincount(columns[~missing], block[~missing], width)
    means = sums / present
    for where, block in blocks(values.data):
        columns = values.indices[where]
        squares += np.bincount(columns, np.nan_to_num((block - means[columns]) ** 2), width)
    return (squares + absent * means**2) / np.where(present > 1, present - 1, np.nan)


def blocks(values: Array) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, so that temporary arrays stay small."""
    step = max(ENTRIES_PER_STEP // max(values[:1].size, 1), 1)
    for start in range(0, len(values), step):
        yield slice(start, start + step), values[start : start + step]
