"""The PC algorithm for causal discovery, fast enough for whole transcriptomes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pc_gpu import graph as graph
    from pc_gpu.analyses.path import alpha_path as alpha_path
    from pc_gpu.analyses.resampling import stability as stability
    from pc_gpu.api import pc as pc
    from pc_gpu.diagnostics import CudaUnavailableError as CudaUnavailableError
    from pc_gpu.diagnostics import PCWarning as PCWarning
    from pc_gpu.independence import ci_test as ci_test
    from pc_gpu.knowledge import Knowledge as Knowledge
    from pc_gpu.reading import read as read
    from pc_gpu.result import Result as Result
    from pc_gpu.saving import load as load
    from pc_gpu.simulation import simulate as simulate
    from pc_gpu.sources import Covariance as Covariance
    from pc_gpu.sources import CustomTest as CustomTest
    from pc_gpu.sources import Oracle as Oracle

__version__ = "0.1.0"

# Each is imported on first use, so that `pc-gpu --help` need not wait for Numba.
_HOMES = {
    "Covariance": "sources",
    "CudaUnavailableError": "diagnostics",
    "CustomTest": "sources",
    "Knowledge": "knowledge",
    "Oracle": "sources",
    "PCWarning": "diagnostics",
    "Result": "result",
    "alpha_path": "analyses.path",
    "ci_test": "independence",
    "graph": "graph",
    "load": "saving",
    "pc": "api",
    "read": "reading",
    "simulate": "simulation",
    "stability": "analyses.resampling",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pc_gpu' has no attribute {name!r}")
    module = import_module(f"{__name__}.{_HOMES[name]}")
    return globals().setdefault(name, module if name == "graph" else getattr(module, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
