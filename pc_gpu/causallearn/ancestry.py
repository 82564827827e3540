"""causal-learn's `dpath`, by which its Meek rules avoid cycles. It is less than the transitive closure."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import lowest_bit
from pc_gpu.causallearn.marks import Marks
from pc_gpu.jit import helper, inline, kernel
from pc_gpu.memory import Budget


class Ancestry(NamedTuple):
    """Rows of bits, 64 to a word."""

    ancestors: Array
    descendants: Array
    gains: Array  # two rows of work space


def trace_ancestry(n_nodes: int, marks: Marks, arrows: Array, memory: Budget) -> Ancestry:
    """After these arrows, one by one."""
    width = n_nodes // 64 + 1
    memory.require(16 * n_nodes * width, f"causal-learn's ancestry of {n_nodes:,} variables", "Use pc_gpu.pc")
    ancestry = Ancestry(*(np.zeros((height, width), np.int64) for height in (n_nodes, n_nodes, 2)))
    _add_arrows(ancestry, marks, arrows)
    return ancestry


def list_ancestors(ancestors: Array) -> tuple[Array, Array]:
    """Pairs of a node and one of its ancestors."""
    nodes, words = ancestors.nonzero()
    found, bits = (ancestors[nodes, words][:, None] >> np.arange(64) & 1).nonzero()
    return nodes[found], 64 * words[found] + bits


@inline
def is_ancestor(ancestry: Ancestry, ancestor: int, node: int) -> bool:
    return ancestry.ancestors[node, ancestor >> 6] >> (ancestor & 63) & 1 == 1


@inline
def _join(rows: Array, columns: Array, node: int, gained: Array) -> None:
    """Add to the node's row, and to its column in the same relation turned round."""
    for word in range(len(gained)):
        waiting = gained[word]
        while waiting:
            columns[64 * word + lowest_bit(waiting), node >> 6] |= 1 << (node & 63)
            rows[node, word] |= waiting
            waiting &= waiting - 1


@helper
def add_arrow(ancestry: Ancestry, tail: int, head: int) -> None:
    """The head gains the tail's ancestors, but the head's descendants gain only the tail."""
    ancestors, descendants, above, below = (
        ancestry.ancestors,
        ancestry.descendants,
        ancestry.gains[0],
        ancestry.gains[1],
    )
    for word in range(len(above)):
        above[word] = ancestors[tail, word] & ~ancestors[head, word]
        below[word] = descendants[head, word] & ~descendants[tail, word]
    above[tail >> 6] |= 1 << (tail & 63)
    _join(ancestors, descendants, head, above)
    _join(descendants, ancestors, tail, below)


@kernel
def _add_arrows(ancestry: Ancestry, marks: Marks, arrows: Array) -> None:
    for arrow in arrows:
        add_arrow(ancestry, marks.tails[arrow], marks.heads[arrow])
