"""Python objects, as the integers that stand for them in native code."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Handles:
    """Equal strings get equal handles. A table extends its `parent` without changing it."""

    def __init__(self, objects: Iterable[Any] = (), parent: Handles | None = None) -> None:
        self.objects: list[Any] = []
        self._numbers: dict[str, int] = {}
        self._parent = parent
        self._first = len(parent.objects) if parent else 0
        for item in objects:
            self._handle(item)

    def encode(self, array: NDArray[Any]) -> NDArray[np.int64]:
        return np.fromiter(map(self._handle, array.flat), np.int64, array.size).reshape(array.shape)

    def decode(self, handles: NDArray[np.int64]) -> NDArray[Any]:
        items = map(self._object, handles.ravel().tolist())
        return np.fromiter(items, object, handles.size).reshape(handles.shape)

    def _object(self, handle: int) -> Any:
        if self._parent and handle < self._first:
            return self._parent.objects[handle]
        return self.objects[handle - self._first]

    def _handle(self, item: Any) -> int:
        handle = self._first + len(self.objects)
        if isinstance(item, str):
            if self._parent and item in self._parent._numbers:
                return self._parent._numbers[item]
            if (known := self._numbers.setdefault(item, handle)) != handle:
                return known
        self.objects.append(item)
        return handle
