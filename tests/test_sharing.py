"""Threads, several GPUs, and the workers of a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import pc_gpu
from pc_gpu.backends import spread
from pc_gpu.backends.cpu import products
from pc_gpu.backends.crew import Crew
from pc_gpu.backends.cuda import runtime
from pc_gpu.backends.cuda.runtime import Gpu
from pc_gpu.backends.splitting import bundle, split_nodes
from pc_gpu.memory import Budget
from tests.conftest import on_card, require_compiler, require_gpu
from tests.emulation.fake_cupy import emulated_gpu
from tests.problems import factor_data
from tests.test_exactness import assert_same
from tests.test_long_runs import DATA, ENDLESS, SLOW
from tests.test_memory import force_tiles

KNOWN = pc_gpu.Knowledge(regulators=range(2, 19), required=[(3, 20)], gaps=[(5, 6), (7, 21)])


@pytest.mark.parametrize("seed", range(5))
def test_a_split_has_each_slot_once_and_even_shares(seed):
    rng = np.random.default_rng(seed)
    degrees = rng.geometric(0.1, 200)
    each_edge, indptr = degrees**3.0, np.append(0, degrees.cumsum())
    share = degrees @ each_edge / 16
    tasks, costs = split_nodes(np.arange(200), degrees, each_edge, share)
    np.testing.assert_array_equal(np.sort(tasks.slots(indptr)), np.arange(indptr[-1]))
    runs = bundle(costs, share)
    assert [i for run in runs for i in range(run.start, run.stop)] == list(range(len(costs)))
    assert len(runs) <= 32 and max(costs[run].sum() for run in runs) <= 1.001 * share


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_bound_our_threads_and_those_of_blas(threads, monkeypatch):
    seen, blas, quantise, multiply = set(), set(), products._quantise_tiles, np.matmul

    def watching(*arguments):
        seen.add(threading.get_ident())
        quantise(*arguments)

    def multiplying(*arguments, **options):
        blas.update(library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"])
        return multiply(*arguments, **options)

    data = factor_data(1200, 30, seed=0)
    expected = pc_gpu.pc(data, backend="cpu")
    monkeypatch.setattr(products, "_quantise_tiles", watching)
    assert_same(pc_gpu.pc(data, backend="cpu", threads=threads), expected)
    assert 1 <= len(seen) <= threads
    # With this many samples, BLAS forms the matrix.
    data = factor_data(800, 600, seed=0)
    monkeypatch.setattr(np, "matmul", multiplying)
    pc_gpu.pc(data, 1e-9, backend="cpu", threads=threads)
    pc_gpu.stability(data, 1e-9, n_resamples=3, backend="cpu", threads=threads)
    assert blas <= {1}


def count_edges(data):
    return pc_gpu.pc(data, backend="cpu").skeleton.nnz


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_a_lazy_attribute_is_computed_can_run():
    entered, forked = threading.Event(), threading.Event()
    expected, budget = count_edges(DATA), Budget(None, lambda: entered.set() or forked.wait())
    threading.Thread(target=lambda: budget.total).start()
    entered.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked.set()
        result = pool.apply_async(pc_gpu.pc, [DATA], {"backend": "cpu", "memory_limit": "1GB"}).get(timeout=30)
    assert result.skeleton.nnz == expected


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_run_can_run():
    data = factor_data(900, 40, seed=0)
    expected, busy = count_edges(data), threading.Thread(target=count_edges, args=[SLOW])
    count_edges(DATA)
    busy.start()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(count_edges, [data] * 4).get(timeout=120) == [expected] * 4
    busy.join()


@pytest.fixture(params=["emulated", on_card("one card")])
def launches(request, monkeypatch):
    """Three devices that count their launches. On a card, all three are that card."""
    require_compiler() if request.param == "emulated" else require_gpu()
    real, counts = emulated_gpu() if request.param == "emulated" else runtime.open_gpu(), Counter()

    class Numbered(Gpu):
        def __init__(self, label):
            vars(self).update(vars(real), label=label)

        def launch(self, name, *arguments):
            counts[name, self.label] += 1
            super().launch(name, *arguments)

    monkeypatch.setattr(runtime, "open_gpu", Numbered)
    monkeypatch.setattr(spread, "LEAST_SHARE", 1)
    return counts


@pytest.mark.parametrize("knowledge", [None, KNOWN])
@pytest.mark.parametrize("tile", [None, 10])
def test_devices_share_each_level(launches, tile, knowledge, monkeypatch):
    expected = pc_gpu.pc(DATA, backend="cpu", knowledge=knowledge)
    if tile:
        force_tiles(monkeypatch, tile)
    result = pc_gpu.pc(DATA, devices=[0, 2, 5], knowledge=knowledge)
    assert_same(result, expected)
    assert result.backend == "cuda"
    assert all(launches[kernel, number] for kernel in ("thin_rows", "search_sets") for number in (0, 2, 5))


def test_devices_share_stacks_of_resamples(launches):
    found = pc_gpu.stability(DATA[:200, :10], n_resamples=8, devices=[0, 1])
    pd.testing.assert_frame_equal(found.edges(), pc_gpu.stability(DATA[:200, :10], n_resamples=8).edges())
    assert launches["centre_rows", 0] == launches["centre_rows", 1] == 4


def test_devices_share_resamples(launches):
    found = pc_gpu.stability(DATA[:200], n_resamples=4, devices=[0, 1], max_level=3)
    pd.testing.assert_frame_equal(found.edges(), pc_gpu.stability(DATA[:200], n_resamples=4, max_level=3).edges())
    assert launches["thin_rows", 0] and launches["thin_rows", 1]


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 0},
        {"devices": []},
        {"devices": 0},
        {"devices": [0, 0]},
        {"devices": [-1]},
        {"client": "tcp://x"},
        {"devices": [0], "backend": "cpu"},
        {"time_limit": 0},
        {"time_limit": "1h"},
        {"checkpoint": True},
    ],
)
def test_mistakes(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pc_gpu.pc(DATA, **options)


def test_a_gpu_that_is_not_there():
    with pytest.raises(pc_gpu.CudaUnavailableError):
        pc_gpu.pc(DATA, devices=[99])


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    count_edges(SLOW)  # the workers then find the kernels compiled
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, silence_logs=60) as cluster, distributed.Client(cluster) as connected:
        yield connected


def leftovers(dask_worker):
    return [name for name in dask_worker.plugins if name.startswith("pc-gpu")]


@pytest.mark.parametrize(("data", "options"), [(DATA, {"knowledge": KNOWN}), (factor_data(400, 45, seed=0), {})])
def test_workers_share_deep_levels_and_get_the_data_once(client, data, options, monkeypatch):
    monkeypatch.setattr(spread, "LEAST_SHARE", 1)
    sent, register = [], client.register_plugin
    monkeypatch.setattr(client, "register_plugin", lambda *a, **k: sent.append(1) or register(*a, **k))
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert_same(pc_gpu.pc(data, client=client, backend="cpu", **options), pc_gpu.pc(data, **options))
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in after) and sent == [1]
    assert not any(client.run(leftovers).values())


def test_a_time_limit_frees_the_workers(client):
    with pytest.warns(pc_gpu.PCWarning):
        assert not pc_gpu.pc(ENDLESS, client=client, backend="cpu", time_limit=2).complete
    futures = [client.submit(os.getpid, workers=[worker], pure=False) for worker in client.nthreads()]
    assert len({future.result(timeout=30) for future in futures}) == 2


def test_the_command_line_takes_a_cluster(client, tmp_path):
    from pc_gpu.cli import main

    np.save(tmp_path / "data.npy", DATA)
    flags = ["--variables", "columns", "--out", str(tmp_path), "--client", client.scheduler.address]
    assert main(["stability", str(tmp_path / "data.npy"), "--n-resamples", "3", *flags]) == 0
    assert "backend=cluster" in (tmp_path / "stability.tsv").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
@pytest.mark.parametrize("task", ["pc", "stability"])
def test_a_worker_killed_mid_run_changes_nothing(client, task, monkeypatch):
    def run(**options):
        if task == "pc":
            return pc_gpu.pc(SLOW, backend="cpu", **options).edges()
        return pc_gpu.stability(SLOW[:600], n_resamples=12, target=0, backend="cpu", **options).causes()

    def killing(self, *arguments):
        for answer in deal(self, *arguments):
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)
            yield answer

    client.wait_for_workers(2, timeout=60)
    expected, deal, victims = run(), Crew.map, [min(client.run(os.getpid).values())]
    monkeypatch.setattr(spread, "LEAST_SHARE", 1e5)
    monkeypatch.setattr(Crew, "map", killing)
    pd.testing.assert_frame_equal(run(client=client), expected)
    assert not victims
