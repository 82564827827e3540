import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pc_gpu

COUNTS = np.round(4 * pc_gpu.simulate(8, 200, seed=1).data + 40).clip(0, 120)
FRAME = pd.DataFrame(COUNTS, columns=list("abcdefgh"))
FORMS = {
    **{dtype: COUNTS.astype(dtype) for dtype in ("f2", "f4", ">f8", "longdouble", "i1", "u8", "O")},
    "fortran": np.asfortranarray(COUNTS),
    "strided": np.repeat(COUNTS, 2, axis=1)[::-1, ::2],
    "masked": np.ma.masked_array(COUNTS),
    "lists": COUNTS.tolist(),
    "frame": FRAME,
    "nullable": FRAME.astype({"a": "Int64", "b": "Float32", "c": object}),
    "csr": sparse.csr_array(COUNTS),
    "coo": sparse.coo_matrix(COUNTS),
    "covariance": pc_gpu.Covariance(FRAME.cov(), 200),
    "correlation": pc_gpu.Covariance(FRAME.corr().to_numpy(np.float32), n_samples=200),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_gives_one_graph(backend, form):
    assert (pc_gpu.pc(FORMS[form], backend=backend).adjacency != pc_gpu.pc(COUNTS).adjacency).nnz == 0


def test_input_is_neither_written_nor_kept(backend):
    for given, wrap in (COUNTS.copy(order="F"), lambda x: x), (np.cov(COUNTS.T), lambda x: pc_gpu.Covariance(x, 200)):
        before = given.copy()
        result = pc_gpu.pc(wrap(given), backend=backend)
        np.testing.assert_array_equal(given, before)
        given[:] = 0
        pd.testing.assert_frame_equal(result.edges(), pc_gpu.pc(COUNTS).edges())


def test_names():
    assert pc_gpu.pc(COUNTS).names == [f"X{i}" for i in range(1, 9)]
    assert pc_gpu.pc(FRAME).names == pc_gpu.pc(FORMS["covariance"]).names == list("abcdefgh")
    assert pc_gpu.pc(FRAME, names=np.array(list("stuvwxyz"))).names == list("stuvwxyz")


def with_value(value):
    frame = FRAME.copy()
    frame.loc[3, ["b", "g"]] = value
    return frame


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_value(np.nan), "NaN or infinity: b, g"),
        (with_value(np.inf), "NaN or infinity: b, g"),
        (with_value(-np.inf), "NaN or infinity: b, g"),
        (with_value(np.nan).astype("Int64"), "NaN or infinity: b, g"),
        (np.ma.masked_invalid(with_value(np.nan).to_numpy()), "X2, X7"),
        (np.full((9, 9), np.inf), "X5 and 4 more"),
        (FRAME.assign(tissue="liver", batch=pd.Categorical([1, 2] * 100)), "real numbers: tissue, batch"),
        (FRAME.assign(tissue="liver").to_numpy(), "real numbers: X9"),
        (COUNTS.astype(str), "not text"),
        (COUNTS + 1j, "complex"),
        (COUNTS[:3], "at least 4 samples"),
        (COUNTS[:, :0], "no variables"),
        (COUNTS[0], "samples x variables"),
        ("counts.csv", "got a str"),
        (FRAME.rename(columns={"b": "a"}), "unique; repeated: a"),
        (pc_gpu.Covariance(COUNTS, 200), "square"),
        (pc_gpu.Covariance(np.eye(3), 3), "n_samples"),
        (pc_gpu.Covariance(np.eye(3), 10.5), "n_samples"),
        (pc_gpu.Covariance([[1, 0.5], [0.1, 1]], 9), "not symmetric at X1, X2"),
        (pc_gpu.Covariance([[1, 2], [2, 1]], 9), "beyond 1 at X1, X2"),
        (pc_gpu.Covariance([[0, 2], [2, 0]], 9), "beyond 1"),
        (pc_gpu.Covariance([[1, 0], [0, -1]], 9), "negative variance for X2"),
        (pc_gpu.Covariance([[1, 0], [0, np.nan]], 9), "NaN or infinity: X2"),
    ],
)
def test_bad_data(backend, data, message):
    with pytest.raises(ValueError, match=message):
        pc_gpu.pc(data, backend=backend)


@pytest.mark.parametrize(
    "options",
    [{"alpha": value} for value in (0, 1, -0.1, np.nan, "0.05", None, True)]
    + [{"max_level": -1}, {"max_level": 1.5}, {"backend": "gpu"}, {"names": ["a"]}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pc_gpu.pc(COUNTS, **options)


@pytest.mark.parametrize("answer", [1.5, -0.1, None, "0.3"])
def test_a_custom_test_must_return_a_p_value(answer):
    with pytest.raises(ValueError, match="not a p-value"):
        pc_gpu.pc(pc_gpu.CustomTest(lambda x, y, given: answer, 3))


@pytest.mark.parametrize("alpha", [1e-320, 1 - 1e-16])
def test_extreme_alphas(backend, alpha):
    assert pc_gpu.pc(COUNTS[:30], alpha, backend=backend).skeleton.nnz == (0 if alpha < 0.5 else 56)
