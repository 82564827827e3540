"""The package as a program sees it: interruption, progress, threads, caches and the wheel."""

import io
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

import pc_gpu
from pc_gpu import progress
from tests.problems import factor_data

ENDLESS_RUN = """
import signal, sys, numpy as np, pc_gpu
from tests.problems import factor_data

signal.signal(signal.SIGINT, signal.default_int_handler)
pc_gpu.pc(factor_data(30, 2000, seed=0), backend=sys.argv[1])
data = pc_gpu.Covariance(0.5 + 0.5 * np.eye(300), 10**6)
try:
    print("running", flush=True)
    pc_gpu.pc(data, backend=sys.argv[1])
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_an_endless_run(real_backend, pytestconfig):
    command = [sys.executable, "-c", ENDLESS_RUN, real_backend]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=pytestconfig.rootpath) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(2)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "interrupted\n" and child.returncode == 0
        finally:
            child.kill()


@pytest.mark.parametrize(
    ("option", "terminal", "slow", "shown"),
    [
        (True, False, False, True),
        (False, True, True, False),
        (None, True, True, True),
        (None, True, False, False),
        (None, False, True, False),
    ],
)
def test_progress(option, terminal, slow, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0 if slow else 3600)
    pc_gpu.pc(factor_data(10, 100, seed=0), progress=option)
    assert ("level 1" in stream.getvalue()) == shown


def test_calls_side_by_side_leave_blas_as_it_was(real_backend):
    data = factor_data(900, 40, seed=0)
    expected = pc_gpu.pc(data, backend="cpu").adjacency
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: pc_gpu.pc(data, backend=real_backend), range(8)))
    assert all((result.adjacency != expected).nnz == 0 for result in results)
    assert [library["num_threads"] for library in threadpool_info()][: len(before)] == before


def run_python(*arguments, cwd, **environment):
    run = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run


def test_a_second_process_compiles_nothing(pytestconfig):
    program = "import pc_gpu; print(pc_gpu.pc(pc_gpu.simulate(2000, 100, seed=0).data, 0.001, backend='cpu'))"
    run_python("-c", program, cwd=pytestconfig.rootpath)
    second = run_python("-c", program, cwd=pytestconfig.rootpath)
    assert "2,000 variables" in second.stdout and second.stderr == ""


INSTALLED_RUN = """
import sys, pc_gpu
from pc_gpu.backends.cuda.source import Shape, kernel_source

assert pc_gpu.__file__.startswith(sys.argv[1]) and "cupy" not in sys.modules
assert "search_sets" in kernel_source(Shape())
assert pc_gpu.graph.d_separated([[0, 0], [0, 0]], 0, 1)
"""


def test_the_wheel_works_elsewhere_with_no_writable_folder(pytestconfig, tmp_path):
    pytest.importorskip("setuptools", minversion="77")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(pytestconfig.rootpath, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*venv"))
    run_python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    assert [entry.name for entry in site.iterdir() if entry.suffix != ".dist-info"] == ["pc_gpu"]
    # Files where the cache folders would go stop even root from writing there.
    for package in list(site.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    nowhere = str(site / "pc_gpu" / "__pycache__")
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    run = run_python("-c", INSTALLED_RUN, str(site), cwd=tmp_path, PYTHONPATH=str(site), **homes)
    assert run.stderr.count("compiling kernels") == 1
