"""Variable names: defaults, checks and look-up."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.lazy import cached_property

if TYPE_CHECKING:
    import pandas

SHOWN_NAMES = 5


class Names:
    def __init__(self, given: Iterable[Hashable] | None, count: int, may_repeat: bool = False) -> None:
        if isinstance(given, (str, bytes, set, frozenset)):
            raise TypeError(f"names must be a list with one name per variable, not a {type(given).__name__}")
        self._count = count
        if given is not None:
            self.labels = list(given.tolist() if hasattr(given, "tolist") else given)
            if len(self.labels) != count:
                raise ValueError(f"there are {len(self.labels)} names for {count} variables (variables are columns)")
            if not may_repeat and len(set(self.labels)) < count:
                repeated = [name for name, times in Counter(self.labels).items() if times > 1]
                raise ValueError(f"names must be unique; repeated: {first_few(repeated)}")

    def __len__(self) -> int:
        return self._count

    @cached_property
    def labels(self) -> list[Hashable]:
        return list(map(_default_name, range(self._count)))

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.labels)}

    @cached_property
    def _has_integers(self) -> bool:
        """Whether an integer could mean one variable as a name and another as a position."""
        return any(isinstance(label, Integral) and label != position for position, label in enumerate(self.labels))

    def index(self, key: Hashable) -> int:
        """By name or by position. Where the names are integers, such as Entrez ids, an integer is a name."""
        if isinstance(key, (bool, np.bool_)):
            raise TypeError("variables are given by name or index, not by True and False; use np.flatnonzero on a mask")
        if isinstance(key, Integral) and not self._has_integers:
            if not 0 <= int(key) < self._count:
                raise IndexError(f"variables are numbered 0 to {self._count - 1}; got {key}")
            return int(key)
        if key not in self._positions:
            raise KeyError(f"no variable is named {key!r}")
        return self._positions[key]

    def indices(self, keys: Array, padded: bool = False) -> Array:
        """`index` of every entry. If `padded`, -1 stays -1."""
        if keys.dtype.kind not in "iu" or self._has_integers:
            found = [-1 if padded and key == -1 else self.index(key) for key in keys.ravel().tolist()]
            return np.array(found, np.int64).reshape(keys.shape)
        for extreme in (keys.min(), keys.max()) if keys.size else ():
            if not (padded and extreme == -1):
                self.index(int(extreme))
        return keys.astype(np.int64, copy=False)

    def take(self, positions: Array) -> "pandas.Index":
        import pandas

        return pandas.Index(self.labels, tupleize_cols=False)[positions]

    def describe(self, positions: Iterable[int]) -> str:
        # A few default names need not wait for all of them to be made.
        name = self.labels.__getitem__ if "labels" in vars(self) else _default_name
        return first_few([name(position) for position in positions])


def _default_name(position: int) -> str:
    return f"X{position + 1}"


def first_few(items: Sequence[object]) -> str:
    more = f" and {len(items) - SHOWN_NAMES:,} more" if len(items) > SHOWN_NAMES else ""
    return ", ".join(map(str, items[:SHOWN_NAMES])) + more
