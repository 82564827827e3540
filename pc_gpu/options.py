"""The options of `pc`, which the analyses and the command line share. Quick to import, for the sake of --help."""

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pc_gpu.knowledge import Knowledge

DEFAULT_ALPHA = 0.05
DEFAULT_ALPHAS = (1e-6, 1e-5, 1e-4, 0.001, 0.005, 0.01, 0.05)
DEFAULT_RESAMPLES, DEFAULT_THRESHOLD = 100, 0.6
BACKENDS = ("auto", "cuda", "cpu")
RULES = ("margin", "sepset", "conservative", "majority")
MISSING = ("error", "drop_samples", "drop_variables")
CORRELATIONS = ("pearson", "spearman", "normal_scores")
CHOICES = {"backend": BACKENDS, "colliders": RULES, "missing": MISSING, "correlation": CORRELATIONS}


@dataclass(frozen=True, eq=False)
class Options:
    """See `pc` for their meaning."""

    backend: str = "auto"
    max_level: int | None = None
    names: Iterable[Hashable] | None = None
    progress: bool | None = None
    colliders: str = "margin"
    knowledge: "Knowledge | None" = None
    layer: str | None = None
    missing: str = "error"
    covariates: Any = None
    correlation: str = "pearson"
    memory_limit: float | str | None = None
    time_limit: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    threads: int | None = None
    devices: Sequence[int] | None = None
    client: Any = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if not isinstance(value := getattr(self, name), str) or value not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
        for name, least in ("max_level", 0), ("threads", 1):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if self.time_limit is not None and not _is_positive(self.time_limit):
            raise ValueError(f"time_limit must be a positive number of seconds, not {self.time_limit!r}")
        if self.checkpoint is not None and not isinstance(self.checkpoint, (str, os.PathLike)):
            raise ValueError(f"checkpoint must be the path of a file, not {self.checkpoint!r}")
        if self.client is not None and not hasattr(self.client, "register_plugin"):
            raise ValueError(f"client must be a dask.distributed.Client, not {self.client!r}")
        if self.client is not None and self.client.status != "running":
            raise ValueError(f"client must be running, and this one is {self.client.status}")
        if self.devices is not None:
            self._check_devices(self.devices)
        read_bytes(self.memory_limit)

    def _check_devices(self, devices: Sequence[int]) -> None:
        if isinstance(devices, str) or not hasattr(devices, "__len__") or not len(devices):
            raise ValueError(f"devices must be a list of GPU numbers, such as [0, 1]; got {devices!r}")
        if len({check_count("each of devices", number, 0) for number in devices}) < len(devices):
            raise ValueError(f"devices names a GPU twice: {devices!r}")
        if self.backend == "cpu":
            raise ValueError('devices are GPUs, so they cannot go with backend="cpu"')
        if self.client is not None:
            raise ValueError("devices cannot go with a client, whose workers each choose their own")


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) > 0


def check_alpha(alpha: Any) -> float:
    if not _is_positive(alpha) or alpha >= 1:
        raise ValueError(f"alpha must be a number between 0 and 1, not {alpha!r}")
    return float(alpha)


def check_count(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def read_bytes(size: float | str | None) -> float | None:
    """GB and G count in thousands, and GiB in 1024s."""
    amount = size
    if isinstance(size, str) and (parts := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt]?)(i?)b?", size.strip().lower())):
        amount = float(parts[1]) * (1024 if parts[3] else 1000) ** " kmgt".index(parts[2] or " ")
    if size is not None and not _is_positive(amount):
        raise ValueError(f'memory_limit must be a number of bytes, or a size such as "4GB"; got {size!r}')
    return None if amount is None else float(amount)
