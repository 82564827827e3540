"""Time limits, the forecast and checkpoints. A clock that counts the run's own pulses makes them repeatable."""

import contextlib
import errno
import itertools
import logging
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import pc_gpu
from pc_gpu import forecast, learning, progress
from pc_gpu.backends.cuda import search
from pc_gpu.backends.gaussian import GaussianBackend
from pc_gpu.backends.slots import fresh_work
from pc_gpu.graph.neighbours import Neighbours
from tests.problems import factor_data
from tests.test_exactness import assert_same
from tests.test_memory import force_tiles

DATA = factor_data(22, 1500, seed=0, factors=4)
SLOW = factor_data(330, 5000, seed=0, factors=12, noise=2)
ENDLESS = pc_gpu.Covariance(0.5 + 0.5 * np.eye(300), 10**6)


def tick_by_pulse(monkeypatch):
    pulses = itertools.count()
    monkeypatch.setattr(progress, "working_clock", lambda: next(pulses))
    monkeypatch.setattr(progress, "GRACE_SECONDS", 1e9)


@pytest.mark.parametrize("limit", [0.1, 3, 5])
def test_a_time_limit_gives_the_last_finished_level(backend, limit, monkeypatch):
    tick_by_pulse(monkeypatch)
    with pytest.warns(pc_gpu.PCWarning, match="time_limit=.* ended the search after level"):
        result = pc_gpu.pc(DATA, backend=backend, time_limit=limit)
    assert not result.complete and result.oriented and "time_limit" in repr(result)
    assert_same(result, pc_gpu.pc(DATA, max_level=len(result.levels) - 1))


def test_a_time_limit_ends_an_endless_run_and_a_python_test(real_backend):
    # CuPy compiles its own kernels on first use, and the clock counts that.
    pc_gpu.pc(pc_gpu.Covariance(np.cov(DATA.T), len(DATA)), backend=real_backend)
    slow_test = pc_gpu.CustomTest(lambda x, y, given: 0.0, 40)
    for source, backend in (ENDLESS, real_backend), (slow_test, "cpu"):
        with pytest.warns(pc_gpu.PCWarning) as warned:
            result = pc_gpu.pc(source, backend=backend, time_limit=0.5)
        assert not result.complete and len(result.levels) > 1 and "time_limit" in str(warned[-1].message)


def test_a_generous_limit_changes_nothing():
    assert_same(pc_gpu.pc(DATA, time_limit=np.inf), pc_gpu.pc(DATA, time_limit=1e6))


def test_no_time_for_arrows_leaves_the_skeleton(monkeypatch):
    def too_late(*_):
        raise progress.OutOfTimeError

    expected = pc_gpu.pc(DATA)
    monkeypatch.setattr(learning, "orient", too_late)
    with pytest.warns(pc_gpu.PCWarning, match="no time left to orient"):
        result = pc_gpu.pc(DATA, time_limit=1e6)
    assert result.complete and not result.oriented and (result.adjacency != expected.skeleton).nnz == 0


@pytest.mark.filterwarnings("ignore:time_limit")
def test_level_0_is_listed_even_when_the_grace_is_over_too(backend, monkeypatch):
    def stalling(self):
        monkeypatch.setattr(progress, "working_clock", lambda: np.inf)
        raise progress.OutOfTimeError

    expected = pc_gpu.pc(DATA, max_level=0).skeleton
    monkeypatch.setattr(GaussianBackend, "first_order_edges", stalling)
    assert (pc_gpu.pc(DATA, backend=backend, time_limit=1e6).skeleton != expected).nnz == 0


def test_no_time_for_any_level_is_an_error(monkeypatch):
    monkeypatch.setattr(progress, "GRACE_SECONDS", -1)
    with pytest.raises(TimeoutError, match="before there was a graph"):
        pc_gpu.pc(DATA, time_limit=0.001)


def test_the_forecast_is_shown_and_warns_of_hours(real_backend, monkeypatch, caplog, capsys):
    monkeypatch.setattr(forecast, "LONG_SECONDS", 0.01)
    monkeypatch.setattr(forecast, "TRIAL_SECONDS", 0)
    advice = r"level \d will take about .*alpha, max_level=\d, fewer genes.*regulators.*covariates"
    with caplog.at_level(logging.INFO, "pc_gpu"), pytest.raises(pc_gpu.PCWarning, match=advice):
        pc_gpu.pc(ENDLESS, backend=real_backend, progress=True)
    assert "level 1: 44,850 edges left" in caplog.text and "level 2: about" in caplog.text
    monkeypatch.setattr(forecast, "LONG_SECONDS", np.inf)
    pc_gpu.pc(DATA, progress=True)
    assert "s left" in capsys.readouterr().err


def test_the_forecast_waits_for_the_levels_own_rate():
    graph, pulse = Neighbours.from_edges(300, np.column_stack(np.triu_indices(300, 1))), progress.Progress()
    levels = [forecast.Level(level, graph.n_edges, 10**9, 3600) for level in range(3)]
    watch = forecast.Forecast(levels, dict.fromkeys([2, 3], (graph, graph.candidates())), pulse)
    pulse.work = fresh_work(graph, np.ones(300, bool), 0.1)
    watch()
    assert pulse.note == ""
    pulse.work["pending"][: graph.n_edges] = False
    watch()
    assert pulse.note.endswith(" s left")


def interrupt_at(pulse, monkeypatch):
    """Ctrl-C at the given pulse of the calling thread."""
    pulses, draw = itertools.count(), progress.Progress._draw

    def interrupting(self, fraction):
        if next(pulses) == pulse:
            raise KeyboardInterrupt
        draw(self, fraction)

    monkeypatch.setattr(progress.Progress, "_draw", interrupting)


@pytest.mark.parametrize("tile", [None, 10])
def test_a_run_interrupted_again_and_again_ends_the_same(backend, tile, tmp_path, monkeypatch):
    expected, path, rng = pc_gpu.pc(DATA, backend="cpu"), tmp_path / "run", np.random.default_rng(0)
    monkeypatch.setattr(search, "REPORT_SECONDS", 0)
    if tile:
        force_tiles(monkeypatch, tile)
    for attempt in itertools.count():
        with monkeypatch.context() as patch:
            interrupt_at(6 + 4 * attempt + rng.integers(4) if attempt < 12 else -1, patch)
            try:
                result = pc_gpu.pc(DATA, backend=backend, checkpoint=path)
                break
            except KeyboardInterrupt:
                assert os.listdir(tmp_path) == ["run"]
    assert attempt > 2
    assert_same(result, expected)


def test_work_inside_a_level_is_kept(tmp_path):
    """No level of this search ends within the limit, so only such work lets it get anywhere."""
    path, left = tmp_path / "run", []
    while len(left) < 3:
        with pytest.warns(pc_gpu.PCWarning):
            pc_gpu.pc(
                pc_gpu.Covariance(ENDLESS.matrix[:290, :290], 10**6),
                backend="cpu",
                checkpoint=path,
                time_limit=0.4,
                threads=2,
            )
        with np.load(path) as saved:
            if "work: pending" in saved:
                left.append((-sum(key.startswith("level") for key in saved), saved["work: pending"].sum()))
    assert left[0] > left[1] > left[2]


KILLED_RUN = """
import os, sys, pc_gpu
from pc_gpu import checkpoint, progress
from tests.test_long_runs import SLOW

checkpoint.SECONDS_BETWEEN_SAVES = progress.TICK_SECONDS = 0
pc_gpu.pc(SLOW, backend="cpu")
while input():
    if not (child := os.fork()):
        pc_gpu.pc(SLOW, backend="cpu", checkpoint=sys.argv[1])
        sys.exit()
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks and sends SIGKILL")
def test_sigkill_at_random_moments(tmp_path, pytestconfig):
    path, rng, finished = tmp_path / "run", np.random.default_rng(0), [0]
    expected = pc_gpu.pc(SLOW, backend="cpu")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", KILLED_RUN, path], cwd=pytestconfig.rootpath, **pipes) as parent:
        while len(finished) < 9 or not finished[-1]:
            print("again", file=parent.stdin)
            child = int(parent.stdout.readline())
            time.sleep(expected.timings["input"] * max(2, len(finished) - 6))
            time.sleep(rng.uniform(0, expected.levels["seconds"].sum() / 3))
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
            assert int(parent.stdout.readline()) in (0, signal.SIGKILL)
            finished.append(sum(key.startswith("level") for key in np.load(path)) if path.exists() else 0)
        print(file=parent.stdin)
    assert finished == sorted(finished)
    assert_same(pc_gpu.pc(SLOW, backend="cpu", checkpoint=path), expected)
    assert os.listdir(tmp_path) == ["run"]


def test_finished_levels_are_not_run_again_on_any_back_end(backend, tmp_path, monkeypatch):
    expected, early = pc_gpu.pc(DATA), pc_gpu.pc(DATA, max_level=2)
    pc_gpu.pc(DATA, checkpoint=tmp_path / "run", max_level=1, backend="cpu")
    pc_gpu.pc(DATA, checkpoint=tmp_path / "run", backend=backend)
    for question in "marginal_level", "first_order_edges", "separable":
        monkeypatch.setattr(GaussianBackend, question, None)
    assert_same(pc_gpu.pc(DATA, checkpoint=tmp_path / "run", backend=backend, max_level=2), early)
    assert_same(pc_gpu.pc(np.asfortranarray(DATA), checkpoint=tmp_path / "run", backend=backend, threads=1), expected)


@pytest.mark.parametrize(
    "change",
    [
        {"data": DATA + (np.arange(DATA.size).reshape(DATA.shape) == 777) * 1e-9},
        {"alpha": 0.01},
        {"knowledge": pc_gpu.Knowledge(gaps=[(0, 1)])},
        {"covariates": np.arange(len(DATA))},
        {"correlation": "spearman"},
        {"colliders": "sepset"},
    ],
)
def test_other_data_or_options_are_refused(change, tmp_path):
    pc_gpu.pc(DATA, checkpoint=tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match=f"differs in: {next(iter(change))}\\."):
        pc_gpu.pc(**{"data": DATA, "checkpoint": tmp_path / "run"} | change)
    assert (tmp_path / "run").read_bytes() == before


def test_a_truncated_checkpoint_starts_afresh_and_a_foreign_file_is_left_alone(tmp_path):
    path = tmp_path / "run"
    expected, whole = pc_gpu.pc(DATA, checkpoint=path), path.read_bytes()
    for cut in 0, 3, 40, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:cut])
        with pytest.warns(pc_gpu.PCWarning, match="cut short.*afresh"):
            assert_same(pc_gpu.pc(DATA, checkpoint=path), expected)
    for write in expected.save, lambda path: path.write_text("gene\tsample\n"):
        write(path)
        before = path.read_bytes()
        with pytest.raises(ValueError, match="not a pc-gpu checkpoint"):
            pc_gpu.pc(DATA, checkpoint=path)
        assert path.read_bytes() == before
    with pytest.raises(FileNotFoundError, match="nowhere"):
        pc_gpu.pc(DATA, checkpoint=tmp_path / "nowhere" / "run")


@pytest.mark.parametrize("good_writes", [0, 3])
def test_a_full_disk_loses_neither_the_run_nor_the_last_checkpoint(good_writes, tmp_path, monkeypatch):
    writes, savez, expected = itertools.count(), np.savez, pc_gpu.pc(DATA)

    def filling(file, **arrays):
        if next(writes) >= good_writes:
            file.write(b"PK\3\4")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(file, **arrays)

    with monkeypatch.context() as patch, pytest.warns(pc_gpu.PCWarning, match="No space") as warned:
        patch.setattr(np, "savez", filling)
        assert_same(pc_gpu.pc(DATA, checkpoint=tmp_path / "run"), expected)
    assert len(warned) == 1 and os.listdir(tmp_path) == ["run"] * bool(good_writes)
    if good_writes:
        monkeypatch.setattr(GaussianBackend, "first_order_edges", None)
    assert_same(pc_gpu.pc(DATA, checkpoint=tmp_path / "run"), expected)


def test_a_checkpoint_of_format_1_resumes(tmp_path, pytestconfig, monkeypatch):
    saved = pytestconfig.rootpath / "tests" / "saved"
    data, path = np.load(saved / "checkpoint-1-data.npy"), tmp_path / "run"
    path.write_bytes((saved / "checkpoint-1").read_bytes())
    expected = pc_gpu.pc(data)
    monkeypatch.setattr(GaussianBackend, "first_order_edges", None)
    assert_same(pc_gpu.pc(data, checkpoint=path), expected)
