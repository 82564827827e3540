"""A short run through every CUDA kernel, for a sanitizer to watch.

With the argument "emulated" it runs on the host, and with "brief" it stops after a tiled search and level 2's bound.
"""

import sys
from unittest import mock

import pc_gpu
from pc_gpu import problem
from pc_gpu.backends import shared_floors
from pc_gpu.backends.cuda import device, runtime
from pc_gpu.backends.plan import Plan
from tests.conftest import restless_gpu
from tests.emulation.fake_cupy import SANITIZERS, TINY, emulated_gpu
from tests.problems import factor_data
from tests.test_exactness import assert_sharp, noisy_copies

if __name__ == "__main__":
    emulated = sys.argv[1:] == ["emulated"]
    gpu = emulated_gpu(TINY, SANITIZERS) if emulated else restless_gpu()
    if not emulated:
        # Without the pool each array is an allocation of its own, whose bounds the sanitizer knows.
        gpu.xp.cuda.set_allocator(None)
    problem.HOST_ENTRIES, device.LEAST_EDGES_LISTED = 0, 1
    runtime.open_gpu = lambda number: gpu
    with mock.patch.object(problem, "plan_memory", return_value=Plan(keeps_matrix=False, tile=24)):
        pc_gpu.pc(factor_data(*(25, 300) if emulated else (48, 1000), seed=2, factors=3), backend="cuda")
    with mock.patch.multiple(shared_floors, LEAST_DEGREE=8, TESTS_PER_ENTRY=0, SAMPLE_SIZE=40):
        assert_sharp(noisy_copies(1, 70), 3, 2, "cuda")
    if sys.argv[1:] == ["brief"]:
        sys.exit()
    for data in factor_data(15 if emulated else 45, 800, seed=0, factors=3), factor_data(177, 12, seed=1):
        assert (pc_gpu.pc(data, backend="cuda").adjacency != pc_gpu.pc(data, backend="cpu").adjacency).nnz == 0
        known = pc_gpu.Knowledge(regulators=range(1, 12), required=[(3, 4)], gaps=[(5, 6), (2, 9)])
        pc_gpu.pc(data, backend="cuda", colliders="majority", knowledge=known)
        pc_gpu.ci_test(data, 0, [1, 2], [[3, 4], [5]], backend="cuda")
