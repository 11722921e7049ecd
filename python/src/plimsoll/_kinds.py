"""Naming a function's kind, which must be the same in the script's next run."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import zlib
from types import CodeType, FunctionType

_LONGEST = 200


def kind_of(function: object) -> str:
    if type(function) is not FunctionType or hasattr(function, "__wrapped__"):
        while isinstance(function, functools.partial):
            function = function.func
        function = inspect.unwrap(function) if callable(function) else function
    # A callable object is known by its class, unless it has a name, as a NumPy ufunc does.
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    module = getattr(function, "__module__", None) or type(function).__module__
    if not isinstance(name, str):
        name = type(function).__qualname__
    code = getattr(function, "__code__", None) if name.endswith("<lambda>") else None
    return _spell(str(module), name, code)


@functools.lru_cache(maxsize=1024)
def _spell(module: str, name: str, code: CodeType | None) -> str:
    if module == "__main__" and (script := getattr(sys.modules[module], "__file__", None)):
        module = os.path.splitext(os.path.basename(script))[0]
    kind = f"{module}.{name}".replace(".<locals>", "").replace("<lambda>", "lambda")
    if code:
        # Not its line, which moves with every edit above it.
        numbers = [value for value in code.co_consts if isinstance(value, int | float | str)]
        kind += f"-{zlib.crc32(code.co_code + ascii((code.co_names, numbers)).encode()):08x}"
    return kind.encode(errors="replace")[-_LONGEST:].decode(errors="ignore")
