"""The inputs: a folder of data sets, or simulations that are as dense as real expression data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pc_gpu
from pc_gpu.arrays import Array

CURVES: dict[str, tuple[Any, ...]] = {
    "variables": (1000, 3000, 10_000, 30_000),
    "samples": (30, 60, 120, 240, 480),
    "density": (0, 0.25, 0.5, 1, 2),
}
# Samples, variables, and options of pc.
SIZING: tuple[tuple[int, int, dict[str, Any]], ...] = (
    (100, 2000, {}),
    (100, 6000, {}),
    (100, 20_000, {}),
    (100, 20_000, {"memory_limit": "500MB"}),
    (100, 60_000, {"memory_limit": "4GB"}),
    (500, 10_000, {}),
    *((samples, 500, {}) for samples in (100, 1000, 10_000)),
    *((10_000, 500, {"max_level": level}) for level in (1, 2, 3, 4)),
)


def expression(rng: np.random.Generator, variables: int = 3000, samples: int = 100, density: float = 1) -> Array:
    """A sparse network under hidden programmes. At density 1, about half of all pairs survive level 0."""
    network = pc_gpu.simulate(variables, samples, degree=2, seed=int(rng.integers(2**32))).data
    weights = 1 / np.arange(1, 9)
    loadings = rng.standard_normal((8, variables)) * (weights / np.linalg.norm(weights))[:, None]
    programmes = rng.standard_normal((samples, 8)) @ loadings
    return np.ascontiguousarray(network / network.std(axis=0) + density * programmes, np.float32)


def simulated_sets(rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    for samples, variables in (
        (5000, 12),
        (40, 1000),
        (80, 2500),
        (150, 6000),
        (200, 3000),
        (200, 10_000),
        (60, 22_000),
        (2000, 200),
    ):
        yield f"simulated {samples}x{variables}", expression(rng, variables, samples)


def sets_in(folder: Path) -> Iterator[tuple[str, Array]]:
    """Every .npy file, and the array X of every .npz file, as samples x variables."""
    files = sorted(folder.glob("*.np[yz]"))
    if not files:
        raise SystemExit(f"{folder} has no .npy or .npz file")
    found = [(file.stem, np.load(file) if file.suffix == ".npy" else np.load(file)["X"]) for file in files]
    yield from sorted(found, key=lambda named: named[1].shape[1])
