import tracemalloc

import numpy as np
import pytest

import pc_gpu
from pc_gpu import machine, problem
from pc_gpu.backends import plan, tiles
from pc_gpu.options import read_bytes
from tests.problems import factor_data
from tests.test_exactness import assert_same

DATA = factor_data(70, 150, seed=0, factors=4, noise=1.2)
KNOWLEDGE = [
    None,
    pc_gpu.Knowledge(regulators=range(3, 70, 2)),
    pc_gpu.Knowledge(regulators=[4, 60]),
    pc_gpu.Knowledge(
        tiers=[range(40, 60), range(20)], required=[(65, 2), (45, 66)], gaps=[(0, 69)], forbidden=[(5, 68)]
    ),
]


def force_tiles(monkeypatch, size):
    monkeypatch.setattr(problem, "plan_memory", lambda *_: plan.Plan(keeps_matrix=False, tile=size))


@pytest.mark.parametrize("knowledge", KNOWLEDGE)
@pytest.mark.parametrize(("size", "correlation"), [(24, "pearson"), (69, "spearman")])
def test_tiles_give_the_plain_result(backend, size, correlation, knowledge, monkeypatch):
    options = {"knowledge": knowledge, "correlation": correlation}
    expected = pc_gpu.pc(DATA, 0.01, backend="cpu", **options)
    force_tiles(monkeypatch, size)
    assert_same(pc_gpu.pc(DATA, 0.01, backend=backend, **options), expected)


@pytest.mark.parametrize("name", ["khan", "mcc", "pbmc"])
@pytest.mark.filterwarnings("ignore:.*duplicate")
def test_tiles_on_real_data(real_backend, name, data_set, monkeypatch):
    expected = pc_gpu.pc(data_set(name)["X"], 0.01, backend="cpu")
    force_tiles(monkeypatch, 400)
    assert_same(pc_gpu.pc(data_set(name)["X"], 0.01, backend=real_backend), expected)


@pytest.mark.parametrize("limit", [14e6, 30e6])
def test_a_limit_is_kept(limit, monkeypatch):
    data, squares, thin = factor_data(4000, 30, seed=0, factors=5), [], tiles._thin_square
    monkeypatch.setattr(tiles, "_thin_square", lambda *arguments: squares.append(1) or thin(*arguments))
    expected = pc_gpu.pc(data, 0.01, backend="cpu")
    assert not squares
    pc_gpu.pc(data, 0.01, backend="cpu", memory_limit=limit, threads=2)
    tracemalloc.start()
    result = pc_gpu.pc(data, 0.01, backend="cpu", memory_limit=limit, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert squares and peak <= limit
    assert_same(result, expected)


@pytest.mark.gpu
def test_a_limit_is_kept_on_the_card(cupy):
    data, pool = factor_data(12_000, 40, seed=0, factors=5), cupy.cuda.MemoryPool()
    pool.set_limit(200 * 10**6)
    with cupy.cuda.using_allocator(pool.malloc):
        result = pc_gpu.pc(data, 0.01, backend="cuda", memory_limit="200MB", progress=False)
    assert_same(result, pc_gpu.pc(data, 0.01, backend="cpu"))


@pytest.mark.parametrize("data", [np.zeros((10, 50_000)), np.zeros((3000, 1000)), pc_gpu.Covariance(np.eye(2000), 50)])
def test_what_cannot_fit_is_refused_with_the_amount(backend, data):
    with pytest.raises(MemoryError, match=r"variables would need [\d.]+ [MG]B of .*memory_limit is 5.0 MB"):
        pc_gpu.pc(data, backend=backend, memory_limit="5MB")


def test_the_amount_named_is_enough():
    data = factor_data(3000, 20, seed=0)
    with pytest.raises(MemoryError) as refusal:
        pc_gpu.pc(data, 0.001, backend="cpu", memory_limit="1MB")
    needed = str(refusal.value).split("need ")[1].split(" of")[0]
    assert pc_gpu.pc(data, 0.001, backend="cpu", memory_limit=needed).complete


def test_a_graph_too_dense_for_the_limit_is_refused_before_it_is_built():
    with pytest.raises(MemoryError, match=r"a graph of [\d,]+ edges would need"):
        pc_gpu.pc(factor_data(2000, 50, seed=0), backend="cpu", max_level=0, memory_limit="40MB")


def test_an_early_stop_too_dense_to_orient_in_the_limit_keeps_its_skeleton():
    data = factor_data(150, 3000, seed=0, factors=6)
    with pytest.warns(pc_gpu.PCWarning, match="undirected, because orienting .* would need"):
        result = pc_gpu.pc(data, backend="cpu", max_level=1, memory_limit="12MB")
    assert not result.oriented and (result.adjacency != pc_gpu.pc(data, max_level=1).skeleton).nnz == 0


def test_the_design_counts_against_the_limit():
    with pytest.raises(MemoryError, match="would need"):
        pc_gpu.pc(np.zeros((20_000, 5)), covariates=(np.arange(20_000) % 500).astype(str), memory_limit="50MB")


def test_sizes():
    assert [read_bytes(size) for size in ("4GB", "1.5 g", "2GiB", "300", 7e9)] == [4e9, 1.5e9, 2**31, 300, 7e9]
    for size in "", "lots", "-1GB", 0, True, np.nan:
        with pytest.raises(ValueError, match="memory_limit"):
            pc_gpu.pc(DATA, memory_limit=size)


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "9000000",
                "job/memory.current": "5000000",
                "job/memory.stat": "anon 4000000\ninactive_file 1000000",
                "job/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {
                "memory/memory.limit_in_bytes": "9000000",
                "memory/memory.usage_in_bytes": "5000000",
                "memory/memory.stat": "total_inactive_file 1000000",
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_container_limits_are_the_defaults(listing, files, tmp_path, monkeypatch):
    for name, text in {**files, "own": listing}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_cpu_quota", machine._cpu_quota.__wrapped__)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert (machine.free_memory(), machine.usable_cpus()) == (5_000_000, 1)
    with pytest.raises(MemoryError, match=r"what is free is 5\.0 MB"):
        pc_gpu.pc(np.zeros((100, 50_000)), backend="cpu")
