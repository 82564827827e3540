"""causal-learn's BackgroundKnowledge as matrices: asking it pair by pair would take longer than the search."""

import re
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from causallearn.utils.PCUtils.BackgroundKnowledge import BackgroundKnowledge

from pc_gpu.arrays import Array
from pc_gpu.constraints import Constraints


class Rules(NamedTuple):
    """Indexed [tail, head]."""

    forbidden: Array
    required: Array


class Background:
    def __init__(self, knowledge: Any) -> None:
        if knowledge is not None and not isinstance(knowledge, BackgroundKnowledge):
            raise TypeError(f"background_knowledge must be a BackgroundKnowledge, not a {type(knowledge).__name__}")
        self._knowledge = knowledge
        self._rules: Rules | None = None
        self._positions: dict[Hashable, int] = {}

    def read(self, names: list[Hashable]) -> None:
        knowledge, self._positions = self._knowledge, {name: i for i, name in enumerate(names)}
        if knowledge is None:
            return
        forbidden = self._matrix(knowledge.forbidden_rules_specs, knowledge.forbidden_pattern_rules_specs)
        tier = np.full(len(names), -1)
        for node, number in knowledge.tier_value_map.items():
            if node.get_name() in self._positions:
                tier[self._positions[node.get_name()]] = number
        for number in np.unique(tier[tier >= 0]).tolist():
            highest = number if number in knowledge.forbidden_within_tiers else number - 1
            forbidden[tier == number] |= (tier >= 0) & (tier <= highest)
        self._rules = Rules(
            forbidden, self._matrix(knowledge.required_rules_specs, knowledge.required_pattern_rules_specs)
        )

    def _matrix(self, node_pairs: Iterable[Any], pattern_pairs: Iterable[Any]) -> Array:
        positions = self._positions
        matrix = np.zeros((len(positions), len(positions)), bool)
        for tail, head in node_pairs:
            if tail.get_name() in positions and head.get_name() in positions:
                matrix[positions[tail.get_name()], positions[head.get_name()]] = True
        for patterns in pattern_pairs:
            tails, heads = (
                np.array([bool(re.match(pattern, str(name))) for name in positions]) for pattern in patterns
            )
            matrix[tails] |= heads
        return matrix

    def gaps(self) -> Constraints:
        """All that causal-learn's search takes from knowledge: a pair forbidden both ways is no edge."""
        constraints = Constraints.none(len(self._positions))
        if self._rules is None:
            return constraints
        banned = self._rules.forbidden & self._rules.forbidden.T
        np.fill_diagonal(banned, False)
        return constraints._replace(barred=np.flatnonzero(banned))

    def select(self, variables: Array) -> Rules | None:
        if self._rules is None or len(variables) == len(self._positions):
            return self._rules
        return Rules(*(matrix[np.ix_(variables, variables)] for matrix in self._rules))
