"""`pc`: from data to a CPDAG."""

import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from typing import Any

from pc_gpu.checkpoint import Checkpoint, identify
from pc_gpu.knowledge import Knowledge
from pc_gpu.learning import finish, learn
from pc_gpu.options import DEFAULT_ALPHA, Options, check_alpha
from pc_gpu.problem import open_problems
from pc_gpu.progress import Progress
from pc_gpu.result import Result
from pc_gpu.study import read_study


def pc(
    data: Any,
    alpha: float = DEFAULT_ALPHA,
    *,
    backend: str = Options.backend,
    max_level: int | None = None,
    names: Iterable[Hashable] | None = None,
    progress: bool | None = None,
    colliders: str = Options.colliders,
    knowledge: Knowledge | None = None,
    layer: str | None = None,
    missing: str = Options.missing,
    covariates: Any = None,
    correlation: str = Options.correlation,
    memory_limit: float | str | None = None,
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    devices: Sequence[int] | None = None,
    client: Any = None,
) -> Result:
    """Learn a CPDAG with PC-stable and Fisher's z test.

    Args:
        data: Samples x variables, as a NumPy, CuPy or SciPy sparse array, a DataFrame or an AnnData. It is never
            modified. A `Covariance`, an `Oracle` or a `CustomTest` can stand in its place.
        alpha: The significance level of each test. A smaller one gives a sparser graph, sooner.
        backend: "cuda", "cpu", or "auto", which takes a usable GPU unless the problem is too small to gain.
        max_level: The largest conditioning set. By default there is no limit.
        names: One per variable. By default the data's own, or else X1, X2, ...
        progress: Whether to show a bar. By default it appears on slow runs in a terminal or a notebook.
        colliders: The rule for unshielded triples: "margin", "sepset", "conservative" or "majority".
        knowledge: What is known beforehand of regulators, order, arrows and gaps.
        layer: Of an AnnData, in place of its X.
        missing: What NaN leads to: "error", "drop_samples" or "drop_variables".
        covariates: Conditioned on in every test: a table with a row per sample, or names of columns of a DataFrame
            or of an AnnData's obs. Text and categorical columns are categories.
        correlation: "pearson", "spearman" or "normal_scores".
        memory_limit: Bytes, or a size such as "4GB", on the host and on each GPU. By default what is free.
        time_limit: Seconds, after which the last finished level is returned.
        checkpoint: A file that keeps finished work. The same call resumes from it.
        threads: By default, the CPUs that the process may use.
        devices: Numbers of GPUs that share each level.
        client: A dask.distributed client, whose workers share levels 2 and up.
    """
    options = Options(**{name: value for name, value in locals().items() if name not in ("data", "alpha")})
    return run_alphas(data, [check_alpha(alpha)], options, [checkpoint])[0]


def run_alphas(data: Any, alphas: Sequence[float], options: Options, checkpoints: Sequence[Any]) -> list[Result]:
    """A result for each alpha, each with its own checkpoint path or None, and its own time limit."""
    with closing(Progress(options.progress)) as progress:
        progress.stage("input")
        study, results = read_study(data, options), []
        identity = {} if options.checkpoint is None else identify(study, options, "pc")
        opened = [
            None if path is None else Checkpoint(path, identity | {"alpha": alpha})
            for alpha, path in zip(alphas, checkpoints, strict=True)
        ]
        with open_problems(study, options, progress) as pose:
            for alpha, checkpoint in zip(alphas, opened, strict=True):
                if len(alphas) > 1:
                    progress.log("alpha {:g}", alpha)
                results.append(finish(learn(pose(alpha), options, progress, checkpoint), study, options, progress))
                progress.restart()
    return results
