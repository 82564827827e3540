"""What is particular to CUDA. The answers of the kernels are checked with those of the CPU, through `backend`."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import pc_gpu
from pc_gpu import problem
from pc_gpu.backends import choice
from pc_gpu.backends.cuda import runtime
from pc_gpu.backends.cuda.source import OPTIONS, Shape, kernel_source
from pc_gpu.options import Options
from pc_gpu.progress import Progress
from pc_gpu.skeleton import find_skeleton
from pc_gpu.study import read_study
from tests.conftest import require_compiler
from tests.emulation.device_array import DeviceArray
from tests.emulation.fake_cupy import emulated_gpu, kernel_signatures
from tests.problems import factor_data
from tests.test_exactness import assert_same

SMALL = factor_data(14, 800, seed=0, factors=3)


@pytest.mark.parametrize("architecture", [75, 90, "newest"])
def test_kernels_compile_without_spills(architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    target = max(nvrtc.nvrtcGetSupportedArchs()[1]) if architecture == "newest" else architecture
    source = kernel_source(Shape())
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    options = [*OPTIONS, "-ftz=true", f"-arch=sm_{target}", "--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    spills = dict(re.findall(r"Function properties for (\w+)\n.*?(\d+) bytes spill stores", log.decode()))
    assert {name: spills[name] for name in kernel_signatures(source)} == dict.fromkeys(kernel_signatures(source), "0")


def test_emulation_at_full_warp_and_block_size(monkeypatch):
    require_compiler()
    monkeypatch.setattr(runtime, "open_gpu", lambda number: emulated_gpu(Shape(search_blocks=1)))
    for data in SMALL, factor_data(140, 15, seed=1):
        assert_same(pc_gpu.pc(data, backend="cuda"), pc_gpu.pc(data, backend="cpu"))


@pytest.mark.skipif(sys.platform != "linux", reason="preloads the sanitizer")
def test_emulation_under_sanitizers(pytestconfig):
    require_compiler()
    libraries = [subprocess.getoutput(f"c++ -print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    if not os.path.isabs(libraries[0]):
        pytest.skip("the compiler has no address sanitizer")
    environment = os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-m", "tests.sanitized_run", "emulated"]
    run = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.fixture
def transfers(monkeypatch):
    """The float64 arrays that cross the emulated bus, by shape."""
    require_compiler()
    gpu, sent, fetched = emulated_gpu(), [], []
    put, get, asarray = DeviceArray.set, DeviceArray.get, gpu.xp.asarray

    def noted(shapes, array):
        shapes += [array.shape] * (isinstance(array, np.ndarray) and array.dtype == np.float64)
        return array

    monkeypatch.setattr(runtime, "open_gpu", lambda number: gpu)
    monkeypatch.setattr(problem, "HOST_ENTRIES", 0)
    monkeypatch.setattr(DeviceArray, "set", lambda self, array: put(self, noted(sent, array)))
    monkeypatch.setattr(DeviceArray, "get", lambda self, out=None: noted(fetched, get(self, out)))
    monkeypatch.setattr(gpu.xp, "asarray", lambda array: asarray(noted(sent, array)))
    return sent, fetched


def test_levels_move_no_floats(transfers):
    options, progress = Options(backend="cuda"), Progress()
    with problem.open_problems(read_study(SMALL, options), options, progress) as pose:
        before = sum(map(len, transfers))
        assert len(find_skeleton(pose(0.05).backend, None, progress).levels) > 4
        assert sum(map(len, transfers)) == before


@pytest.mark.parametrize(("p", "n", "kept"), [(40, 16, (40, 16)), (12, 40, (12, 12))])
def test_a_result_takes_home_the_smaller_of_rows_and_matrix(transfers, p, n, kept):
    pc_gpu.pc(factor_data(p, n, seed=0), backend="cuda")
    assert [shape for shape in transfers[1] if shape in ((p, n), (p, p))] == [kept]


def test_resamples_share_one_copy_of_the_data(transfers):
    pc_gpu.stability(factor_data(22, 60, seed=0), n_resamples=3, backend="cuda")
    assert [sorted(shape) for shape in transfers[0] if 22 in shape and max(shape) >= 30] == [[22, 60]]


def test_cuda_without_cupy_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(pc_gpu.CudaUnavailableError, match=r"needs CuPy.*pip install.*cuda13"):
        pc_gpu.pc(SMALL, backend="cuda")
    assert pc_gpu.pc(factor_data(3000, 8, seed=0)).backend == "cpu"


def test_cuda_without_a_card_says_so(monkeypatch):
    def no_device():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setitem(
        sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDevice=no_device)))
    )
    with pytest.raises(pc_gpu.CudaUnavailableError, match=r"no usable GPU.*cudaErrorNoDevice"):
        pc_gpu.ci_test(SMALL, 0, 1, backend="cuda")


def test_auto_takes_the_gpu_for_large_problems_that_fit(monkeypatch):
    require_compiler()
    gpu = emulated_gpu()
    monkeypatch.setattr(runtime, "open_gpu", lambda number: gpu)
    assert pc_gpu.pc(SMALL).backend == "cpu"
    monkeypatch.setattr(choice, "GPU_DEEP_VARIABLES", 14)
    assert pc_gpu.pc(SMALL).backend == "cuda"
    monkeypatch.setattr(gpu.xp.cuda.Device(), "mem_info", (1000, 1000))
    assert pc_gpu.pc(SMALL).backend == "cpu"
    with pytest.raises(MemoryError, match="MB of GPU memory"):
        pc_gpu.pc(SMALL, backend="cuda")


@pytest.mark.gpu
def test_cupy_arrays_stay_on_the_device(cupy):
    import cupyx.scipy.sparse

    expected = pc_gpu.pc(SMALL, backend="cpu")
    on_device = cupy.asarray(SMALL)
    for source in on_device, pc_gpu.Covariance(cupy.cov(on_device.T), 800):
        result = pc_gpu.pc(source)
        assert result.backend == "cuda" and isinstance(result._problem.backend.correlations.table, cupy.ndarray)
        assert_same(result, expected)
        assert_same(pc_gpu.pc(source, backend="cpu"), expected)
    assert_same(pc_gpu.pc(cupyx.scipy.sparse.csr_matrix(on_device), backend="cuda"), expected)
    np.testing.assert_array_equal(on_device.get(), SMALL)
    found = pc_gpu.ci_test(on_device, cupy.array([0, 1]), 2, cupy.array([[3], [4]]))
    np.testing.assert_allclose(found, pc_gpu.ci_test(SMALL, [0, 1], 2, [[3], [4]]), atol=1e-12)


@pytest.mark.gpu
def test_results_from_host_data_hold_nothing_on_the_device(cupy):
    before = cupy.get_default_memory_pool().used_bytes()
    result = pc_gpu.pc(factor_data(2000, 20, seed=0), 0.01, backend="cuda")
    assert cupy.get_default_memory_pool().used_bytes() - before < 2000 and result.complete
