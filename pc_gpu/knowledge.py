"""Prior knowledge as users give it, and its checks."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array
from pc_gpu.constraints import NO_TIER, Constraints
from pc_gpu.diagnostics import warn
from pc_gpu.graph.matrices import nodes_on_cycles
from pc_gpu.names import Names, first_few


class Knowledge:
    """What is known before the search. Variables are given by name or index.

    Args:
        regulators: Only these may have children.
        tiers: Lists of variables, earliest first. No arrow goes into an earlier tier. A variable in none is free.
        required: Arrows (cause, effect) that must be in the graph.
        forbidden: Arrows (cause, effect) that must not be.
        gaps: Pairs that are not adjacent.
    """

    def __init__(
        self,
        *,
        regulators: Iterable[Hashable] | None = None,
        tiers: Iterable[Iterable[Hashable]] = (),
        required: Any = (),
        forbidden: Any = (),
        gaps: Any = (),
    ) -> None:
        self.regulators = None if regulators is None else _listed("regulators", regulators)
        self.tiers = [_listed("each tier", tier) for tier in _listed("tiers", tiers)]
        self.required, self.forbidden = _paired("required", required), _paired("forbidden", forbidden)
        self.gaps = _paired("gaps", gaps)


def _listed(what: str, given: Any) -> list[Any]:
    if isinstance(given, (str, bytes)) or not isinstance(given, Iterable) or hasattr(given, "columns"):
        raise TypeError(f"{what} must be a list, not a {type(given).__name__}")
    return list(given)


def _paired(what: str, given: Any) -> Array:
    if not hasattr(given, "shape"):
        rows = [_listed(f"each pair of {what}", pair) for pair in _listed(what, given)]
        if any(len(row) != 2 for row in rows):
            raise ValueError(f"{what} must hold pairs of variables, such as [('a', 'b')]")
        return np.fromiter((end for row in rows for end in row), object).reshape(-1, 2)
    pairs = np.array(given)
    if pairs.size and (pairs.shape[1:] != (2,) or pairs.dtype == bool):
        raise ValueError(
            f"{what} must hold pairs of variables, in two columns; got {pairs.dtype} of shape {pairs.shape}"
        )
    return pairs.reshape(-1, 2)


def read_knowledge(knowledge: Knowledge | None, names: Names) -> Constraints:
    p = len(names)
    if knowledge is None:
        return Constraints.none(p)
    if not isinstance(knowledge, Knowledge):
        raise TypeError(f"knowledge must be a pc_gpu.Knowledge, not a {type(knowledge).__name__}")
    required, forbidden, gaps = (
        _known(what, getattr(knowledge, what), names) for what in ("required", "forbidden", "gaps")
    )
    for pairs in required, forbidden, gaps:
        if len(loops := pairs[pairs[:, 0] == pairs[:, 1], 0]):
            raise ValueError(f"the knowledge pairs a variable with itself: {names.describe(loops)}")
    required = np.unique(required, axis=0)
    barred = np.unique(np.concatenate([forbidden, gaps, gaps[:, ::-1]]) @ [p, 1])
    stated = Constraints(_regulators(knowledge, names), _tiers(knowledge, names), barred, required)
    _check_required(stated, names)
    return stated._replace(barred=np.union1d(barred, required @ [1, p]))


def _known(what: str, given: Array, names: Names) -> Array:
    try:
        return names.indices(given)
    except LookupError as error:
        raise ValueError(f"in the knowledge's {what}: {error.args[0]}") from None


def _regulators(knowledge: Knowledge, names: Names) -> Array:
    regulator = np.full(len(names), knowledge.regulators is None)
    absent: dict[Hashable, None] = {}
    for key in knowledge.regulators or ():
        try:
            regulator[names.index(key)] = True
        except LookupError:
            absent[key] = None
    if not regulator.any():
        raise ValueError(
            f"none of the regulators ({first_few(list(absent)) or 'an empty list'}) is in the data, "
            f"whose variables are {first_few(names.labels)}"
        )
    if absent:
        warn(f"{len(absent):,} regulator(s) are not in the data: {first_few(list(absent))}")
    return regulator


def _tiers(knowledge: Knowledge, names: Names) -> Array:
    tier = np.full(len(names), NO_TIER)
    for number, members in enumerate(knowledge.tiers):
        nodes = _known("tiers", np.fromiter(members, object), names)
        if len(twice := nodes[tier[nodes] != NO_TIER]):
            raise ValueError(f"the knowledge puts these in more than one tier: {names.describe(twice)}")
        tier[nodes] = number
    return tier


def _check_required(constraints: Constraints, names: Names) -> None:
    if not len(constraints.required):
        return
    tails, heads = constraints.required.T
    for broken, reason in (
        (~constraints.regulator[tails], "start at a variable that is not a regulator"),
        (~constraints._replace(barred=constraints.barred[:0]).allows(tails, heads), "go into an earlier tier"),
        (~constraints.allows(tails, heads), "are also forbidden, or gaps"),
    ):
        if broken.any():
            arrows = [f"{names.labels[tail]} -> {names.labels[head]}" for tail, head in constraints.required[broken]]
            raise ValueError(f"these required arrows {reason}: {first_few(arrows)}")
    entries = np.ones(len(tails), bool), (tails.astype(np.int32), heads.astype(np.int32))
    if len(cyclic := nodes_on_cycles(sparse.csr_array(entries, (len(names), len(names))))):
        raise ValueError(f"the required arrows form a cycle through {names.describe(cyclic)}")
