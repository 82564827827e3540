"""The PC algorithm for causal discovery, fast enough for whole transcriptomes."""

from pc_gpu import graph
from pc_gpu.api import pc
from pc_gpu.backends.cuda.runtime import CudaUnavailableError
from pc_gpu.diagnostics import PCWarning
from pc_gpu.independence import ci_test
from pc_gpu.knowledge import Knowledge
from pc_gpu.result import Result
from pc_gpu.simulation import simulate
from pc_gpu.sources import Covariance, CustomTest, Oracle

__all__ = [
    "Covariance",
    "CudaUnavailableError",
    "CustomTest",
    "Knowledge",
    "Oracle",
    "PCWarning",
    "Result",
    "ci_test",
    "graph",
    "pc",
    "simulate",
]
