"""Log-CPM and the choice of genes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pc_gpu.reading import Table, expression
from pc_gpu.reading.expression import log_cpm, looks_like_counts, most_variable

COUNTS = np.random.default_rng(0).poisson(np.geomspace(0.1, 90, 12)[np.arange(12) * 5 % 12], (9, 12)).astype(float)
COUNTS[2, 2] = COUNTS[:, 5] = np.nan


@pytest.fixture(params=[np.array, sparse.csr_array, sparse.csc_array])
def table(request, monkeypatch):
    monkeypatch.setattr(expression, "ENTRIES_PER_STEP", 20)

    def make(values):
        samples, genes = ([f"{kind}{n}" for n in range(size)] for kind, size in zip("sg", values.shape, strict=True))
        return Table(request.param(values), samples, genes, "", "", [], None)

    return make


def dense(table):
    return table.to_frame().to_numpy(float)


def test_looks_like_counts(table):
    assert looks_like_counts(table(COUNTS))
    assert looks_like_counts(table(COUNTS + np.eye(9, 12) / 2))
    for other in (COUNTS - 1, np.log1p(COUNTS), COUNTS * np.pi, COUNTS.clip(max=2), np.zeros((2, 2))):
        assert not looks_like_counts(table(other))


@pytest.mark.parametrize("counts", [COUNTS, np.nan_to_num(COUNTS).astype(np.uint8)])
def test_log_cpm(table, counts):
    before = table(counts)
    after = log_cpm(before)
    np.testing.assert_allclose(dense(after), np.log2(1 + counts / np.nansum(counts, axis=1)[:, None] * 1e6))
    np.testing.assert_array_equal(dense(before), counts)
    assert sparse.issparse(after.values) == sparse.issparse(before.values)


def test_log_cpm_needs_counts(table):
    with pytest.raises(ValueError, match="g1 has a negative"):
        log_cpm(table(np.array([[1, 0], [3, -1]])))
    with pytest.raises(ValueError, match="remove s1"):
        log_cpm(table(np.array([[1, 2], [0, np.nan]])))


@pytest.mark.parametrize("count", [1, 4, 9, 11, 50])
def test_most_variable(table, count):
    counts = COUNTS + 1e9 * (np.arange(12) == 1)
    kept = sorted(pd.DataFrame(counts).var().sort_values(ascending=False).index[:count])
    before = table(counts)
    after = most_variable(before, count)
    assert after.variables == [f"g{column}" for column in kept]
    np.testing.assert_array_equal(dense(after), counts[:, kept])
    assert sparse.issparse(after.values) == sparse.issparse(before.values)


def test_most_variable_needs_a_count(table):
    with pytest.raises(ValueError, match="at least 1"):
        most_variable(table(COUNTS), 0)
