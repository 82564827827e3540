"""A drop-in for causal-learn's `pc`: the same arguments and the same CausalGraph, much sooner."""

from importlib.util import find_spec

if find_spec("causallearn") is None:
    raise ImportError("pc_gpu.causallearn needs causal-learn. Run: pip install causal-learn")

from pc_gpu.causallearn.call import pc

__all__ = ["pc"]
