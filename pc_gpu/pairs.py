"""Sorts and matches pairs of small numbers in linear time. From a cold cache, NumPy's sorts slow a small call."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.jit import kernel


class SortedPairs(NamedTuple):
    order: Array  # of the pairs given
    distinct: Array  # as sorted rows
    row: Array  # of each pair given, in `distinct`


def sort_pairs(pairs: Array, n_values: int) -> SortedPairs:
    """`pairs` is a row of first numbers and a row of second ones, all from 0 to below `n_values`."""
    pairs, (order, row) = np.ascontiguousarray(pairs, np.int32), np.empty((2, pairs.shape[1]), np.int64)
    distinct = np.empty((len(order), 2), np.int32)
    count = _sort_pairs(pairs, np.zeros((2, n_values + 1), np.int64), order, distinct, row)
    return SortedPairs(order, distinct[:count], row)


@kernel
def _sort_pairs(pairs: Array, starts: Array, order: Array, distinct: Array, row: Array) -> int:
    for side in range(2):
        for value in pairs[side]:
            starts[side, np.uint64(value + 1)] += 1
        for value in range(1, starts.shape[1]):
            starts[side, value] += starts[side, value - 1]
    for side, target in (1, row), (0, order):
        for i in range(len(order)):
            given = i if side else row[i]
            value = np.uint64(pairs[side, np.uint64(given)])
            target[np.uint64(starts[side, value])] = given
            starts[side, value] += 1
    last, previous = -1, np.int64(-1)
    for given in order:
        first, second = pairs[0, np.uint64(given)], pairs[1, np.uint64(given)]
        key = np.int64(first) << 32 | second
        last, previous = last + (key != previous), key
        distinct[np.uint64(last), 0], distinct[np.uint64(last), 1], row[np.uint64(given)] = first, second, last
    return last + 1


def are_listed(group: Array, member: Array, listed_group: Array, listed_member: Array, n_groups: int) -> Array:
    """Whether each (group, member) is among those listed, where a group has few members."""
    found, links = np.empty(len(group), bool), np.zeros(n_groups + len(listed_group), np.int64)
    _match(
        *(np.ascontiguousarray(part, np.int64) for part in (group, member, listed_group, listed_member)), links, found
    )
    return found


@kernel
def _match(group: Array, member: Array, listed_group: Array, listed_member: Array, links: Array, found: Array) -> None:
    """`links` chains each group's entries, counted from 1."""
    earlier, latest = links[: len(listed_group)], links[len(listed_group) :]
    for i in range(len(listed_group)):
        earlier[i], latest[listed_group[i]] = latest[listed_group[i]], i + 1
    for i in range(len(group)):
        entry = latest[group[i]]
        while entry and listed_member[entry - 1] != member[i]:
            entry = earlier[entry - 1]
        found[i] = entry != 0
