"""The cost of the analyses and of the command line, beside that of a call."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pc_gpu
from bench.measure import ROOT
from bench.tools import ALPHA
from bench.worker import timed
from pc_gpu.arrays import Array

PATH_ALPHAS = (1e-5, 1e-4, 1e-3, ALPHA)
RESAMPLES = 100
# A hundred resamples of a slower set would take most of the suite's time.
MOST_HALF_SECONDS = 0.5


def _median(call: Callable[[], Any], seconds: float = 0.5) -> float:
    times = [timed(call)[0]]
    while len(times) < 2 or sum(times[1:]) < seconds:
        times.append(timed(call)[0])
    return float(np.median(times[1:]))


def time_interfaces(data: Array, backend: str) -> dict[str, float | None]:
    def run(some: Array = data, alpha: float = ALPHA, **options: Any) -> pc_gpu.Result:
        return pc_gpu.pc(some, alpha, backend=backend, progress=False, **options)

    rng, batch = np.random.default_rng(0), np.arange(len(data)) % 2
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        result, file = run(), Path(folder, "data.tsv")
        pd.DataFrame(data.T, [f"gene{i}" for i in range(data.shape[1])]).add_prefix("sample").to_csv(file, sep="\t")
        command = [sys.executable, "-m", "pc_gpu", "run", str(file), "--alpha", str(ALPHA), "--backend", backend]
        command += ["--out", folder, "--overwrite"]
        half = _median(lambda: run(data[rng.choice(len(data), len(data) // 2, replace=False)]))
        options: dict[str, Any] = {"backend": backend, "progress": False}
        return {
            "pc": _median(run),
            "Spearman": _median(lambda: run(correlation="spearman")),
            "A covariate": _median(lambda: run(covariates=batch)),
            f"{RESAMPLES} x a half": RESAMPLES * half,
            "stability": _median(lambda: pc_gpu.stability(data, ALPHA, n_resamples=RESAMPLES, **options))
            if half < MOST_HALF_SECONDS
            else None,
            f"{len(PATH_ALPHAS)} calls": _median(lambda: [run(alpha=alpha) for alpha in PATH_ALPHAS]),
            "alpha_path": _median(lambda: pc_gpu.alpha_path(data, PATH_ALPHAS, **options)),
            "causes": _median(lambda: result.causes(0), 0.1),
            "pc-gpu run": _median(lambda: subprocess.run(command, cwd=ROOT, check=True, capture_output=True)),
        }
