"""Per-sample annotations as users give them, and the design matrix that covariates make."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array, is_on_gpu
from pc_gpu.inputs import MIN_SAMPLES, Covariates, Dataset, is_instance
from pc_gpu.names import first_few
from pc_gpu.ranks import rank_rows

if TYPE_CHECKING:
    import pandas

# Of a design's largest eigenvalue. Below it, a direction is the rounding of covariates that repeat each other.
DESIGN_ROUNDING = 1e-11
# Below this share, orthogonalising through the eigenvalues loses digits, and is done a second time.
ILL_CONDITIONED = 1e-3
MAX_CATEGORIES = 2000


def split_annotations(data: Any, given: Any, what: str) -> tuple[list[Any], "pandas.DataFrame"]:
    """`given` as a table with a row per sample of `data`, and the columns of `data` that it was taken from."""
    import pandas

    is_frame = isinstance(data, pandas.DataFrame)
    own = data if is_frame else data.obs if is_instance(data, "anndata", "AnnData") else None
    n_samples = np.shape(data)[0]
    keys = [given] if isinstance(given, str) else given.tolist() if isinstance(given, pandas.Index) else given
    if isinstance(keys, (list, tuple)) and all(isinstance(key, str) for key in keys):
        if own is not None and all(key in own.columns for key in keys):
            return list(keys) if is_frame else [], own[list(dict.fromkeys(keys))]
        if len(keys) != n_samples:
            if own is None:
                raise ValueError(f"{what} can be given by name only with a DataFrame or an AnnData; pass the values")
            absent = first_few([key for key in keys if key not in own.columns])
            raise ValueError(f"{what} names {absent}, and the columns are {first_few(list(own.columns)) or 'none'}")
    if isinstance(given, (pandas.DataFrame, pandas.Series, Mapping)):
        table = pandas.DataFrame(given)
        has_index = not isinstance(given, Mapping) or any(isinstance(one, pandas.Series) for one in given.values())
        if has_index and own is not None:
            table = _aligned(table, own.index, what)
    else:
        values = given.get() if is_on_gpu(given) else given
        if not hasattr(values, "__len__") or np.ndim(values) not in (1, 2):
            raise ValueError(f"{what} must be a table or a list with an entry per sample, or names of columns")
        table = pandas.DataFrame(values).rename(columns=lambda number: f"{what} {number + 1}")
    if len(table) != n_samples:
        raise ValueError(f"{what} has {len(table):,} rows for {n_samples:,} samples")
    return [], table


def _aligned(table: "pandas.DataFrame", samples: "pandas.Index", what: str) -> "pandas.DataFrame":
    """By sample name where both sides have names, and else by position."""
    import pandas

    if table.index.equals(samples):
        return table
    is_bare = [index.equals(pandas.RangeIndex(len(index))) for index in (table.index, samples)]
    can_match = table.index.is_unique and samples.isin(table.index).all()
    if any(is_bare) and can_match:
        raise ValueError(
            f"{what} and the data have different row numbers, so it is unclear whether to match them by number or by "
            "position. Pass its .loc[data.index] for the first, or its .to_dict('list') or .to_numpy() for the second"
        )
    if can_match or any(is_bare):
        return table.loc[samples] if can_match else table
    absent, repeated = list(samples.difference(table.index)), list(table.index[table.index.duplicated()])
    fault = f"has no row for {first_few(absent)}" if absent else f"has several rows for {first_few(repeated)}"
    raise ValueError(f"{what} is matched to the samples by its index, and {fault}")


def encode_covariates(table: "pandas.DataFrame") -> Covariates | None:
    import pandas

    values, categorical = np.empty(table.shape), np.empty(table.shape[1], bool)
    for i, (name, column) in enumerate(table.infer_objects().items()):
        categorical[i] = column.dtype.kind not in "biuf"
        if categorical[i]:
            codes, categories = pandas.factorize(column)
            if len(categories) > min(MAX_CATEGORIES, len(table) - MIN_SAMPLES + 1):
                raise ValueError(
                    f"the covariate {name} is not numeric, and has {len(categories):,} categories for {len(table):,} "
                    f"samples, which is too many: {first_few(list(categories))}"
                )
            values[:, i] = np.where(codes < 0, np.nan, codes)
        else:
            values[:, i] = column.to_numpy(np.float64, na_value=np.nan)
            if np.isinf(values[:, i]).any():
                raise ValueError(f"the covariate {name} holds infinity")
    return Covariates(list(map(str, table.columns)), values, categorical) if values.size else None


def design_bytes(dataset: Dataset) -> int:
    if dataset.covariates is None:
        return 0
    _, values, categorical = dataset.covariates
    width = int(np.where(categorical, values.max(axis=0) + 1, 1).sum())
    return 8 * (width * (dataset.n_samples + 4 * width) + 8 * values.size)


def design_basis(dataset: Dataset) -> Array:
    """Orthonormal columns that span what the covariates add to a constant."""
    n = dataset.n_samples
    if dataset.covariates is None:
        return np.empty((n, 0))
    _, values, categorical = dataset.covariates
    numbers = np.ascontiguousarray(values[:, ~categorical].T)
    # On the genes' scale: raw library sizes would leave behind whatever is not linear in them.
    numbers = (numbers if dataset.correlation == "pearson" else rank_rows(numbers, dataset.correlation, np)).T
    numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
    numbers = (numbers - numbers[0]) / np.ptp(numbers, axis=0)
    columns = [sparse.csr_array(numbers - numbers.mean(axis=0))]
    for codes in values.T[categorical]:
        columns.append(sparse.csr_array((np.ones(n), np.unique(codes, return_inverse=True)[1], np.arange(n + 1))))
    # Sparse, since a design of a thousand donors is nearly all zeros.
    design = sparse.csr_array(sparse.hstack(columns))
    design = design @ sparse.diags_array(1 / np.sqrt(design.power(2).sum(axis=0)))
    means = design.sum(axis=0) / n
    sizes, directions = np.linalg.eigh((design.T @ design).toarray() - n * np.outer(means, means))
    is_kept = sizes > DESIGN_ROUNDING * sizes.max(initial=1)
    if n - is_kept.sum() < MIN_SAMPLES:
        raise ValueError(
            f"the covariates use up {is_kept.sum():,} of the {n:,} samples, and the test needs {MIN_SAMPLES} more"
        )
    weights = directions[:, is_kept] / np.sqrt(sizes[is_kept])
    basis = design @ weights
    basis -= basis.mean(axis=0)
    if sizes[is_kept].min(initial=1) < ILL_CONDITIONED:
        correction = np.linalg.inv(np.linalg.cholesky(basis.T @ basis)).T
        for rows in np.array_split(basis, 64):
            rows[...] = rows @ correction
    return basis
