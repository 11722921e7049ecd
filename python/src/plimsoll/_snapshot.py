"""Telling that a function is as it was, in far less time than pickling it again would take."""

from __future__ import annotations

import functools
import operator
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ._worker import ATOMS

# Past this, a snapshot is no quicker than a pickle.
_LONGEST = 500

Snapshot = list[object]


def snapshot(function: object) -> Snapshot | None:
    """Everything that its pickle depends on. None if any of that could change in place."""
    found: Snapshot = []
    if cloudpickle.list_registry_pickle_by_value() or not _add(function, found, set()):
        return None
    return found


def is_same(one: Snapshot, other: Snapshot) -> bool:
    # By identity, since 1, 1.0 and True are equal.
    return len(one) == len(other) and all(map(operator.is_, one, other))


def _add(value: Any, found: Snapshot, seen: set[int]) -> bool:
    kind = type(value)
    found.append(value)
    if kind in ATOMS or id(value) in seen:
        return True
    seen.add(id(value))
    if len(found) > _LONGEST:
        return False
    if kind is tuple or kind is frozenset:
        return len(value) <= _LONGEST and all(_add(item, found, seen) for item in value)
    if kind is ModuleType:
        return value.__name__ != "__main__" and sys.modules.get(value.__name__) is value
    if issubclass(kind, FunctionType | BuiltinFunctionType | type) and _is_importable(value):
        return True
    if kind is not FunctionType or value.__dict__:
        return False

    code, space = value.__code__, value.__globals__
    found += (code, value.__qualname__, value.__doc__, value.__module__)
    named = [(name, space[name]) for name in _names(code) if name in space]
    named += (value.__kwdefaults__ or {}).items()
    try:
        # From Python 3.14 this evaluates them, which may fail.
        found += value.__annotations__.values()
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
    except Exception:
        return False
    for name, item in named:
        found.append(name)
        if not _add(item, found, seen):
            return False
    return all(_add(item, found, seen) for item in (value.__defaults__, *cells))


def _is_importable(value: Any) -> bool:
    """Then its pickle is only its name."""
    module = value.__module__ != "__main__" and sys.modules.get(value.__module__)
    return bool(module) and vars(module).get(value.__qualname__) is value


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[str, ...]:
    """Those that may be globals, also in the functions that it defines."""
    inner = [name for it in code.co_consts if isinstance(it, CodeType) for name in _names(it)]
    return tuple(dict.fromkeys([*code.co_names, *inner]))
