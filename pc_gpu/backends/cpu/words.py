"""Sparse sets of columns, as lists of words: the first of 32 columns in the high half, and a bit for each in the low.

Nothing here branches on the bits, since no such branch can be predicted.
"""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import lowest_bit
from pc_gpu.jit import inline

MEMBERS = (1 << 32) - 1


@inline
def append_word(words: Array, n_words: int, word: int) -> int:
    """Returns the new length, which leaves an empty word out."""
    words[np.uint64(n_words)] = word
    return n_words + (word & MEMBERS != 0)


@inline
def list_columns(words: Array, count: int, columns: Array) -> None:
    """Move the first `count` members out of the words, in order."""
    place = 0
    for i in range(count):
        word = words[np.uint64(place)]
        columns[np.uint64(i)] = (word >> 32) + lowest_bit(word)
        words[np.uint64(place)] = word = word & (word - 1)
        place += word & MEMBERS == 0
