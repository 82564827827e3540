"""`ci_test`: the batched test engine on its own."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array, expand_runs, is_on_gpu, to_host
from pc_gpu.backends.choice import open_device
from pc_gpu.backends.device import Resources
from pc_gpu.inputs import read_dataset
from pc_gpu.names import Names
from pc_gpu.options import Options
from pc_gpu.standardising import standardise

# Correlations to read, from which on "auto" prefers a GPU.
GPU_ENTRIES = 10_000_000


class TestResults(NamedTuple):
    partial_correlation: Array
    p_value: Array


def ci_test(data: Any, x: Any, y: Any, sets: Any = None, *, backend: str = "auto") -> TestResults:
    """Fisher's z tests of x[i] against y[i] given sets[i], for a whole batch.

    Args:
        data: Data or a `Covariance`, as for `pc`.
        x, y: Variables by index or name: one per test, or one for all.
        sets: One set per test, or a list of one for all: a 2-D integer array, where -1 pads the shorter sets, or a
            list of lists. By default the tests are marginal.
        backend: As for `pc`.

    Returns:
        Two NumPy arrays. An undefined test, with a constant variable or no residual variance, gives NaN in both.
    """
    options = Options(backend=backend)
    dataset = read_dataset(data, None)
    x, y, sets = _read_tests(x, y, sets, dataset.names)
    sizes = (sets >= 0).sum(axis=1)
    if sizes.max(initial=0) > fisher.deepest_level(dataset.n_samples):
        raise ValueError(
            f"a set of {sizes.max()} needs {sizes.max() + 4} samples, and the data has {dataset.n_samples}"
        )
    p, entries = dataset.n_variables, len(x) * (sets.shape[1] + 2) * (sets.shape[1] + 1) // 2
    # The whole matrix costs about as much as a sixteenth of its entries, read one by one.
    wants_matrix = dataset.is_covariance or (dataset.is_sparse and p <= dataset.n_samples) or 16 * entries >= p * p
    gains = is_on_gpu(dataset.values) or entries >= GPU_ENTRIES
    resources = Resources.unlimited()
    device = open_device(options.backend, gains, resources)
    needed = 8 * (3 * dataset.values.size + wants_matrix * p * p + sets.size + 2 * len(x))
    if backend == "auto" and not device.memory.fits(needed):
        device = open_device("cpu", gains, resources)
    device.memory.require(needed, "these tests", "Use fewer variables")
    try:
        with device.activated():
            correlations, scales, _ = standardise(dataset, device, wants_matrix)
            if wants_matrix:
                correlations = correlations.formed(device.gram)
            r, constant = fisher.possible(device.partial_correlations(correlations, x, y, sets)), scales == 0
    finally:
        device.release()
    if constant.any():
        r[constant[x] | constant[y] | np.append(constant, False)[sets].any(axis=1)] = np.nan
    return TestResults(r, fisher.p_value(fisher.statistic(r, dataset.n_samples, sizes)))


def _read_tests(x: Any, y: Any, sets: Any, names: Names) -> tuple[Array, Array, Array]:
    x, y, sets = _indices(x, names), _indices(y, names), _padded([[]] if sets is None else sets, names)
    if x.ndim > 1 or y.ndim > 1 or len({x.size, y.size, len(sets)} - {1}) > 1 or (x.size and y.size and not len(sets)):
        raise ValueError(f"x, y and sets need one entry per test; got shapes {x.shape}, {y.shape} and {len(sets)} sets")
    (count,) = np.broadcast_shapes(x.shape, y.shape, (len(sets),))
    x, y = np.broadcast_to(x, count).astype(np.int32), np.broadcast_to(y, count).astype(np.int32)
    sets = np.broadcast_to(sets, (count, sets.shape[1])).astype(np.int32, order="C")
    repeats = x == y
    for i, members in enumerate(sets.T):
        for other in (x, y, *sets.T[:i]):
            repeats |= (members == other) & (members >= 0)
    if repeats.any():
        raise ValueError(
            f"test {repeats.argmax()} uses a variable twice: x, y and the members of a set must all differ"
        )
    return x, y, sets


def _padded(sets: Any, names: Names) -> Array:
    if getattr(sets, "ndim", None) == 2:
        return _indices(sets, names, padded=True)
    if not hasattr(sets, "__len__") or any(isinstance(one, str) or not hasattr(one, "__len__") for one in sets):
        raise ValueError("sets must hold one set per test, such as [[2, 3], [4]]; write [[2, 3]] for a single set")
    sizes = np.array([len(one) for one in sets], np.int64)
    padded = np.full((len(sizes), sizes.max(initial=0)), -1)
    padded[expand_runs(sizes)] = _indices(list(chain.from_iterable(sets)), names, padded=True)
    return padded


def _indices(given: Any, names: Names, padded: bool = False) -> Array:
    keys = to_host(given) if is_on_gpu(given) else np.asarray(given)
    # NumPy would turn the numbers of a mixed list into text.
    return names.indices(np.array(given, object) if keys.dtype.kind == "U" else keys, padded)
