import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pc_gpu
from tests.problems import factor_data
from tests.reference import partial_correlation


@pytest.mark.parametrize(("p", "count"), [(12, 300), (400, 40)], ids=["from the matrix", "from rows"])
def test_ragged_batch_matches_the_reference(backend, p, count):
    data, rng = factor_data(p, 50, seed=0), np.random.default_rng(1)
    tests = [rng.choice(p, 2 + i % 10, replace=False) for i in range(count)]
    x, y, sets = [t[0] for t in tests], [t[1] for t in tests], [t[2:] for t in tests]
    matrix = np.corrcoef(data, rowvar=False)
    expected = np.array([partial_correlation(matrix, *test) for test in zip(x, y, sets, strict=True)])
    p_values = 2 * stats.norm.sf(np.arctanh(abs(expected)) * np.sqrt(47 - np.array([len(s) for s in sets])))
    for source in data, pc_gpu.Covariance(np.cov(data, rowvar=False), 50):
        np.testing.assert_allclose(
            pc_gpu.ci_test(source, x, y, sets, backend=backend), [expected, p_values], atol=1e-11
        )


@pytest.mark.parametrize("size", range(6))
def test_p_values_are_uniform_under_the_null(real_backend, size):
    """Each test has its own variables: x and y depend on each other only through their `size` parents."""
    rng, count, n = np.random.default_rng(size), 3000, 40
    values = rng.standard_normal((n, count, size + 2))
    values[..., :2] += values[..., 2:].sum(axis=2, keepdims=True)
    columns = np.arange(count * (size + 2)).reshape(count, -1)
    found = pc_gpu.ci_test(values.reshape(n, -1), columns[:, 0], columns[:, 1], columns[:, 2:], backend=real_backend)
    assert stats.kstest(found.p_value, "uniform").pvalue > 0.01


def test_millions_in_one_call(real_backend):
    data, rng = factor_data(300, 100, seed=2), np.random.default_rng(3)
    tests = rng.integers(0, 60, (2_000_000, 5)) + 60 * np.arange(5)
    r, _ = pc_gpu.ci_test(data, tests[:, 0], tests[:, 1], tests[:, 2:], backend=real_backend)
    matrix = np.corrcoef(data, rowvar=False)
    expected = [partial_correlation(matrix, x, y, given) for x, y, *given in tests[::-20_001]]
    np.testing.assert_allclose(r[::-20_001], expected, atol=1e-12)


def test_names_padding_and_broadcasting():
    frame = pd.DataFrame(factor_data(4, 30, seed=0), columns=list("abcd"))
    padded = pc_gpu.ci_test(frame, [0, 0], [1, 1], np.array([[-1, 2], [2, 3]]))
    np.testing.assert_array_equal(pc_gpu.ci_test(frame, "a", "b", [["c"], ["c", "d"]]), padded)
    np.testing.assert_allclose(pc_gpu.ci_test(frame, 0, [1, 2, 3]).partial_correlation, frame.corr()["a"][1:])
    assert pc_gpu.ci_test(frame, [], [], []).p_value.shape == (0,)


def test_undefined_tests_give_nan(backend):
    data = factor_data(5, 30, seed=0)
    data[:, 2], data[:, 4] = data[:, 0] + data[:, 1], 7
    r, p_value = pc_gpu.ci_test(data, [2, 4, 0, 0], 3, [[0, 1], [], [4], [1]], backend=backend)
    assert np.isnan(r).tolist() == np.isnan(p_value).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("x", "y", "sets", "error", "message"),
    [
        (0, 0, [[]], ValueError, "twice"),
        (0, 1, [[2], [2, 2]], ValueError, "test 1 uses a variable twice"),
        (0, 6, None, IndexError, "0 to 5"),
        (-1, 2, None, IndexError, "0 to 5"),
        (0, "nope", None, KeyError, "nope"),
        ([0, 1], [2, 3, 4], None, ValueError, "one entry per test"),
        (0, 1, [2, 3], ValueError, "one set per test"),
        (0, 1, [[2, 3, 4]], ValueError, "needs 7 samples"),
    ],
)
def test_bad_batches(x, y, sets, error, message):
    with pytest.raises(error, match=message):
        pc_gpu.ci_test(factor_data(6, 6, seed=0), x, y, sets)
