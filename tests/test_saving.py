import errno
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pc_gpu
from tests.problems import factor_data
from tests.test_exactness import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::pc_gpu.PCWarning")
FIXTURES = Path(__file__).with_name("saved")
TALL, WIDE = factor_data(16, 600, seed=0, factors=3), factor_data(170, 20, seed=1, noise=0.5)
DEGENERATE = np.column_stack([np.ones(600), TALL, -2 * TALL[:, 3]])
KNOWN = pc_gpu.Knowledge(regulators=range(3, 15), required=[(4, 5)], gaps=[(6, 7)], tiers=[[8], [9]])
CASES = {
    "tall": (TALL, {}),
    "wide": (WIDE, {}),
    "ranks": (WIDE, {"correlation": "spearman", "covariates": np.arange(20) % 2}),
    "knowledge": (DEGENERATE, {"knowledge": KNOWN, "colliders": "majority"}),
    "covariance": (pc_gpu.Covariance(np.cov(TALL.T), 600), {"names": [("é", 1), None, 2.5, *range(100, 113)]}),
    **{f"level {level}": (TALL, {"max_level": level}) for level in range(3)},
    "one variable": (TALL[:, :1], {}),
    "constants": (np.ones((9, 3)), {}),
}


def sepsets(result):
    return [result.sepset(*pair) for pair in itertools.combinations(result.names[:18], 2)]


@pytest.mark.parametrize("case", CASES)
def test_a_saved_result_keeps_everything(real_backend, case, tmp_path):
    result = pc_gpu.pc(CASES[case][0], backend=real_backend, **CASES[case][1])
    result.save(tmp_path / "first")
    pc_gpu.load(tmp_path / "first").save(tmp_path / "second")
    loaded = pc_gpu.load(tmp_path / "second")
    assert_same(loaded, result)
    for name in "names", "backend", "alpha", "n_samples", "options", "version", "timings", "complete", "oriented":
        assert getattr(loaded, name) == getattr(result, name)
    assert sepsets(loaded) == sepsets(result) and repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(loaded.levels, result.levels)
    pd.testing.assert_frame_equal(loaded.triples(), result.triples())
    if result.complete:
        cause = result.names[-1]
        pd.testing.assert_frame_equal(
            *(
                one.effects(cause).round(9).sort_values("target", key=lambda names: names.map(str), ignore_index=True)
                for one in (loaded, result)
            )
        )


def test_the_file_is_the_same_whatever_the_samples_were(tmp_path):
    """Any rotation that keeps the mean changes every sample, and so must change nothing that is stored."""
    centred = np.linalg.qr(np.column_stack([np.ones(20), np.random.default_rng(0).random((20, 19))]))[0][:, 1:]
    rotation = np.linalg.qr(np.random.default_rng(1).random((19, 19)))[0]
    for name, data in ("plain", WIDE), ("rotated", centred @ rotation @ centred.T @ WIDE):
        pc_gpu.pc(data, backend="cpu").save(tmp_path / name)
    plain, rotated = (np.load(tmp_path / name) for name in ("plain", "rotated"))
    for key in set(plain) - {"pc-gpu-result"}:
        np.testing.assert_allclose(abs(plain[key].astype(float)), abs(rotated[key].astype(float)), atol=1e-8)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.npz")), ids=lambda path: path.stem)
def test_files_of_every_release_open(path):
    """Never write these again: a new format adds its own."""
    result, expected = pc_gpu.load(path), json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    pd.testing.assert_frame_equal(result.edges(), pd.DataFrame(expected["edges"]), check_dtype=False, rtol=1e-8)
    assert [None if found is None else list(found) for found in sepsets(result)] == expected["sepsets"]
    assert result.triples()["verdict"].tolist() == expected["verdicts"] and result.options == expected["options"]
    assert result.effects(result.names[4])["lower_bound"].sum() == pytest.approx(expected["effects"])


def test_damaged_and_foreign_files_are_named(tmp_path):
    path = tmp_path / "result.npz"
    pc_gpu.pc(TALL).save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for cut in 0, 10, 60, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:cut])
        with pytest.raises(ValueError, match="cut short"):
            pc_gpu.load(path)
    header = json.loads(arrays["pc-gpu-result"].tobytes()) | {"format": 2}
    for changes, message in (
        ({"pc-gpu-result": np.frombuffer(json.dumps(header).encode(), np.uint8)}, "later release"),
        ({"searched_edges": arrays["searched_edges"] + 1000}, "damaged"),
        ({"scales": np.array([print], object)}, "damaged"),
    ):
        np.savez(path, **arrays | changes)
        with pytest.raises(ValueError, match=message):
            pc_gpu.load(path)
    np.savez(path, X=TALL)
    with pytest.raises(ValueError, match="not a pc-gpu result"):
        pc_gpu.load(tmp_path)


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    pc_gpu.pc(TALL, 0.01).save(tmp_path / "result")
    with pytest.raises(ValueError, match="CustomTest"):
        pc_gpu.pc(pc_gpu.Oracle(np.zeros((3, 3)))).save(tmp_path / "result")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        pc_gpu.pc(TALL, 0.2).save(tmp_path / "result")
    assert os.listdir(tmp_path) == ["result"] and pc_gpu.load(tmp_path / "result").alpha == 0.01
