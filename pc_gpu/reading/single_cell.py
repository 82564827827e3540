"""10x Matrix Market folders and h5ad. Sparse matrices stay sparse."""

import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

from pc_gpu.names import first_few
from pc_gpu.reading import layout
from pc_gpu.reading.source import text_lines
from pc_gpu.reading.table import Table, assemble, note

MATRICES = (".mtx", ".mtx.gz")
GENES = "Gene Expression"


def read_10x(path: Path) -> Table:
    from scipy.io import mmread

    if path.is_dir():
        found = sorted(file.name for file in path.iterdir() if file.name.endswith(MATRICES))
        if not found:
            raise ValueError("is a folder without a matrix.mtx, so not 10x output; give a file, or the folder with one")
        if len({name.removesuffix(".gz") for name in found}) > 1:
            raise ValueError(f"holds several matrices ({first_few(found)}); give the path of one")
        path /= found[0]
    features, barcodes = beside(path, "features", "genes"), beside(path, "barcodes")
    matrix = sparse.csc_array(mmread(path))
    if matrix.shape != (len(features), len(barcodes)):
        raise ValueError(
            f"the matrix is {matrix.shape[0]:,} x {matrix.shape[1]:,}, "
            f"but {len(features):,} genes and {len(barcodes):,} barcodes are listed"
        )
    # Cell Ranger 3 and later list antibodies, guides and peaks with the genes.
    kinds = [row[2] if len(row) > 2 else GENES for row in features]
    others = sorted(set(kinds) - {GENES}) if GENES in kinds else []
    if others:
        kept = np.flatnonzero(np.array(kinds) == GENES)
        matrix, features = matrix[kept], [features[place] for place in kept]
    genes = [row[1] if len(row) > 1 and row[1] else row[0] for row in features]
    cells = [row[0] for row in barcodes]
    return assemble(matrix, genes, cells, "rows", "10x Matrix Market", set_aside=note("other feature types", others))


def beside(matrix: Path, *names: str) -> list[list[str]]:
    """GEO puts the same prefix on the three files."""
    prefix = matrix.name.rpartition("matrix.mtx")[0]
    for name in names:
        for suffix in (".tsv", ".tsv.gz"):
            if (path := matrix.with_name(prefix + name + suffix)).exists():
                return [row.cells for row in layout.split(text_lines(path), "\t")]
    raise ValueError(f"there is no {prefix}{names[0]}.tsv or {prefix}{names[0]}.tsv.gz beside the matrix")


def read_h5ad(path: Path, layer: str | None) -> Table:
    import anndata

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*names are not unique")  # `assemble` says so
        try:
            data = anndata.read_h5ad(path)
        except (KeyError, TypeError) as error:
            raise ValueError(f"is an HDF5 file, but not AnnData ({error})") from error
    choices = {"raw": (data.raw.X, data.raw.var_names)} if data.raw is not None else {}
    choices |= {name: (matrix, data.var_names) for name, matrix in data.layers.items() if name is not None}
    matrix, genes = (data.X, data.var_names) if layer is None else choices.get(layer, (None, None))
    if matrix is None:
        wanted = "X" if layer is None else f"layer {layer!r}"
        raise ValueError(f"has no {wanted}; the choices for --layer or layer= are: {', '.join(choices) or 'none'}")
    return assemble(
        sparse.csr_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix),
        list(map(str, data.obs_names)),
        list(map(str, genes)),
        "columns",
        "h5ad" if layer is None else f"h5ad, layer {layer}",
        set_aside=note("other layers", [name for name in choices if name != layer]),
        annotations=data.obs,
    )
