"""The state of a Python function, which is arrays, as one row of numbers for each stream."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stlwatch.signals import Floats
from stlwatch.simulators.custom.function_probes import ShapeError

FORM = "a state is an array of numbers with a row for each stream, or a tuple or dictionary of such arrays"


@dataclass(frozen=True, slots=True)
class StateLayout:
    """A row starts with a number that is 0 until the stream's first call, and then has each array's values."""

    container: type | None
    """dict, list or tuple; None for a single array."""
    keys: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...]
    """Of one stream's part of each array."""
    dtypes: tuple[np.dtype, ...]

    @classmethod
    def declared(cls, shapes: list[int] | Mapping[str, list[int]]) -> "StateLayout":
        if isinstance(shapes, Mapping):
            return cls.of({name: np.zeros((1, *shape)) for name, shape in shapes.items()})
        return cls.of(np.zeros((1, *shapes)))

    @classmethod
    def of(cls, state: Any, batched: bool = True) -> "StateLayout":
        container = (
            dict if isinstance(state, Mapping) else next((k for k in (tuple, list) if isinstance(state, k)), None)
        )
        keys = tuple(state) if container is dict else tuple(range(len(state) if container else 1))
        arrays = cls(container, keys, (), ())._arrays(state)
        return cls(
            container, keys, tuple(each.shape[batched:] for each in arrays), tuple(each.dtype for each in arrays)
        )

    @property
    def size(self) -> int:
        return 1 + sum(map(math.prod, self.shapes))

    def packed(self, state: Any, rows: tuple[int, ...]) -> Floats:
        """`rows` is (n,) for the state of n streams, and () for that of one stream with no such axis."""
        arrays = self._arrays(state)
        for array, shape in zip(arrays, self.shapes, strict=True):
            if array.shape != (*rows, *shape):
                raise ShapeError(f"it returned a state of shape {array.shape}, not {(*rows, *shape)}; {FORM}")
        flat = [array.reshape(*rows, -1) for array in arrays]
        return np.concatenate([np.ones((*rows, 1)), *flat], axis=-1, dtype=np.float64)

    def unpacked(self, packed: Floats) -> Any:
        """Fresh arrays, which the function may change."""
        arrays, start = [], 1
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            stored = packed[..., start : (start := start + math.prod(shape))].reshape(packed.shape[:-1] + shape)
            # A state may begin as whole numbers, and go on with fractions.
            typed = stored.astype(dtype)
            arrays.append(typed if dtype == np.float64 or (typed == stored).all() else stored.copy())
        if self.container is dict:
            return dict(zip(self.keys, arrays, strict=True))
        return self.container(arrays) if self.container else arrays[0]

    def _arrays(self, state: Any) -> list[np.ndarray]:
        try:
            arrays = [np.asarray(state[key] if self.container else state) for key in self.keys]
            is_whole = not self.container or len(state) == len(self.keys)
        except (LookupError, TypeError, ValueError) as error:
            raise ShapeError(f"it returned a state of another form than at first, or not of arrays; {FORM}") from error
        if not (is_whole and arrays and all(each.dtype.kind in "fiub" for each in arrays)):
            raise ShapeError(f"it returned a state that is {state!r:.60}; {FORM}, of the same form on every call")
        return arrays
