"""Pickling functions and arguments, so that what is large travels as files, each of them once."""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
import weakref
from collections.abc import Iterable
from types import CodeType
from typing import TYPE_CHECKING, Any

import cloudpickle

from ._worker import PROTOCOL

if TYPE_CHECKING:
    from ._worker import Packed

# A job may have 256 inputs. Past this many, large things stay in the pickle that holds them.
_MOST_FILES = 64
_CACHED: Any = type(functools.cache(len))
_NO_FILE = "<dynamic-code>"

sent_classes: weakref.WeakSet[type] = weakref.WeakSet()
"""The caller's own classes, which have travelled by value."""


class Blob:
    """The contents of a file. All calls that need the same bytes hold the same one."""

    __slots__ = ("__weakref__", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data


Files = dict[str, Blob]


class Packer:
    def __init__(self, large: int) -> None:
        self.large = large
        self._blobs: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()

    def pack(self, value: object, files: Files, inline: int, parts: Iterable[object]) -> Packed:
        """Adds to `files` what the result names.

        A large array is a file of its own wherever it lies. So is each of `parts` that is large,
        in case other calls share it.
        """
        data, buffers = self._dump(value, files, {})
        if len(data) <= inline:
            return data, buffers, []
        large: list[Packed] = []
        indexes: dict[int, int] = {}
        for part in parts:
            if id(part) not in indexes and len(files) < _MOST_FILES:
                part_data, part_buffers = self._dump(part, files, {})
                if len(part_data) >= self.large // 2:
                    indexes[id(part)] = len(large)
                    large.append((self._file(part_data, files), part_buffers, []))
        if large:
            data, buffers = self._dump(value, files, indexes)
        return data if len(data) <= inline else self._file(data, files), buffers, large

    def _dump(self, value: object, files: Files, apart: dict[int, int]) -> tuple[bytes, list[str]]:
        buffers: list[str] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if view.nbytes < self.large or len(files) >= _MOST_FILES:
                return True
            buffers.append(self._file(view, files))
            return False

        file = io.BytesIO()
        if apart:
            _PicklerWithout(apart, file, PROTOCOL, stays_inside).dump(value)
        else:
            _Pickler(file, PROTOCOL, stays_inside).dump(value)
        return file.getvalue(), buffers

    def _file(self, data: bytes | memoryview, files: Files) -> str:
        name = hashlib.sha256(data).hexdigest()[:32]
        files[name] = self._blobs.get(name) or self._blobs.setdefault(name, Blob(bytes(data)))
        return name


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            # cloudpickle blanks the file's name, which a traceback needs.
            make, parts = self.dispatch_table[CodeType](value)
            return make, tuple(
                value.co_filename if type(it) is str and it == _NO_FILE else it for it in parts
            )
        if isinstance(value, _CACHED) and value.__module__ == "__main__":
            # It would go by its name, which a worker does not know.
            settings = value.cache_parameters()
            return lambda function: functools.lru_cache(**settings)(function), (value.__wrapped__,)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            sent_classes.add(value)
        return reduced


class _PicklerWithout(_Pickler):
    def __init__(self, apart: dict[int, int], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._apart = apart

    def persistent_id(self, value: Any) -> int | None:
        return self._apart.get(id(value))
