"""Decides, before any work, how a problem's correlations fit into a device's memory."""

from typing import NamedTuple

from pc_gpu.arrays import round_up
from pc_gpu.backends.device import Device
from pc_gpu.config import ROW_MULTIPLE
from pc_gpu.covariates import design_bytes
from pc_gpu.inputs import Dataset
from pc_gpu.standardising import ENTRIES_PER_STEP, sparse_block_height

# The float64 matrix is kept while it is at most this many times the data; beyond, dot products are cheap.
MATRIX_TO_DATA = 8
# With no more samples than this, they are so cheap that the matrix must be no larger than the data.
FEW_SAMPLES = 256
# Room left for neighbour lists: as much again as the tables take, up to this much per variable.
LIST_BYTES_PER_VARIABLE = 16_000
# With more tiles along a side, each sees too few of a pair's separators to thin the graph.
MOST_TILES = 12
BYTES_PER_SPARSE_ENTRY = 48
_ADVICE = "Use fewer variables, or a list of regulators"


class Plan(NamedTuple):
    keeps_matrix: bool
    tile: int | None = None  # the most variables that the device sees at once; None for all


def plan_memory(dataset: Dataset, n_regulators: int, device: Device, besides: float = 0) -> Plan:
    """`besides` is what the device holds already."""
    n, p, memory = dataset.n_samples, dataset.n_variables, device.memory
    on_gpu = device.name != "cpu"
    rows, matrix = 8 * p * round_up(n, ROW_MULTIPLE), 8 * p * p
    # What is needed only until the correlations stand: a second form of the input, and blocks of it.
    passing = 6 * 8 * min(ENTRIES_PER_STEP, dataset.values.shape[0] * p) * (dataset.is_covariance or on_gpu)
    passing += design_bytes(dataset)
    if dataset.is_sparse:
        passing += 0 if on_gpu else BYTES_PER_SPARSE_ENTRY * dataset.values.nnz
    elif on_gpu:
        passing += 8 * dataset.values.size
    memory.held = besides + device.working_bytes(p)
    # A GPU forms the matrix either way, and the result takes home whichever is kept.
    prefers_rows = not dataset.is_sparse if on_gpu else n <= FEW_SAMPLES
    if dataset.is_covariance or p <= (1 if prefers_rows else MATRIX_TO_DATA) * n:
        source = matrix + 16 * p * min(n, sparse_block_height(p)) if dataset.is_sparse else rows
        tables = 0 if on_gpu else device.table_bytes(p, n_regulators)
        peak = matrix + max(passing + source * (not dataset.is_covariance), tables)
        # Rows save nothing where they are larger than the matrix.
        has_choice = not dataset.is_covariance and p > n
        if not has_choice or memory.fits(max(peak, matrix + tables + _list_room(matrix + tables, p))):
            memory.require(peak, f"{p:,} variables", "Use fewer variables")
            memory.held += matrix + tables
            _hold_on_host(device, matrix)
            return Plan(keeps_matrix=True)
    tile = plan_tile(p, n_regulators, rows, device, passing)
    _hold_on_host(device, rows)
    return Plan(keeps_matrix=False, tile=tile)


def plan_tile(p: int, n_regulators: int, rows: float, device: Device, passing: float = 0) -> int | None:
    """For standardised rows of the given size, which tiles and the CPU's float32 products both copy."""
    memory, tile = device.memory, p

    def lasting(size: int) -> float:
        # Even a tile that is all regulators but one is held both ways round.
        regulators = size if n_regulators == p else min(n_regulators, size - 1)
        return rows * (2 if size == p else 3) + device.table_bytes(size, regulators)

    def peak(size: int) -> float:
        return max(rows + passing, lasting(size) + _list_room(lasting(size), p))

    least = min(p, max(p // MOST_TILES, 32))
    while tile > least and not memory.fits(peak(tile)):
        tile = max(tile * 15 // 16, least)
    memory.require(min(peak(tile), peak(p)), f"{p:,} variables", _ADVICE)
    memory.held += lasting(tile)
    return None if tile == p else tile


def _list_room(tables: float, p: int) -> float:
    return min(tables, LIST_BYTES_PER_VARIABLE * p)


def _hold_on_host(device: Device, size: float) -> None:
    """A result takes the correlations home from a GPU."""
    if (host := device.resources.memory) is not device.memory:
        host.held = 0
        host.require(size, "the result's correlations", "Use fewer variables")
        host.held = size
