"""Registering the joblib back end when joblib is imported, which may be never."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def install() -> None:
    if joblib := sys.modules.get("joblib"):
        _register(joblib)
    else:
        sys.meta_path.insert(0, _Finder())


def _register(joblib: ModuleType) -> None:
    def backend(**keywords: Any) -> Any:
        from ._joblib import Backend

        return Backend(**keywords)

    # A module of that name may be the user's own.
    if hasattr(joblib, "register_parallel_backend"):
        joblib.register_parallel_backend("plimsoll", backend)


class _Finder:
    """Finds joblib as the other finders would, with a loader that then registers the back end."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != "joblib" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _register(module)
