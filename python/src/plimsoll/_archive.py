"""A folder as a tar archive, which is the same for as long as the folder's contents are."""

from __future__ import annotations

import contextlib
import io
import os
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from ._settings import StrPath
from ._store import is_executable

_LEFT_OUT = (".git", "__pycache__")
_MARKS_OF_A_CACHE = ("pyvenv.cfg", "CACHEDIR.TAG")


def archive(folder: StrPath | None, extras: Mapping[str, Path | bytes] | None = None) -> IO[bytes]:
    """A temporary file with the folder's entries, and then `extras` under their names."""
    with contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(tempfile.TemporaryFile())
        with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as tar:
            if folder is not None:
                root = Path(folder).resolve()
                if not root.is_dir():
                    raise ValueError(f"`bundle` must be a folder, and {folder} is not")
                _add_entries(tar, root, "", (root,))
            for name, source in (extras or {}).items():
                if isinstance(source, bytes):
                    tar.addfile(_header(name, size=len(source)), io.BytesIO(source))
                else:
                    _add(tar, source.resolve(), name, (source.resolve(),))
        cleanup.pop_all()
    return file


def _add_entries(tar: tarfile.TarFile, folder: Path, prefix: str, roots: tuple[Path, ...]) -> None:
    for entry in sorted(os.listdir(folder), key=os.fsencode):
        if entry not in _LEFT_OUT:
            _add(tar, folder / entry, prefix + entry, roots)


def _add(tar: tarfile.TarFile, path: Path, name: str, roots: tuple[Path, ...]) -> None:
    """`roots` are the folder itself, and the targets of the links that were followed from it."""
    if any(os.path.exists(path / mark) for mark in _MARKS_OF_A_CACHE):
        return
    if path.is_symlink():
        target = Path(os.path.realpath(path))
        if target.is_relative_to(roots[-1]):
            header = _header(name, tarfile.SYMTYPE)
            header.linkname = os.path.relpath(target, path.parent)
            tar.addfile(header)
        elif not target.exists():
            raise ValueError(f"cannot bundle {path}: it is a link to {target}, which is missing")
        elif any(root.is_relative_to(target) for root in roots):
            raise ValueError(f"cannot bundle {path}: it is a link to a folder that contains it")
        else:
            _add(tar, target, name, (*roots, target))
    elif path.is_dir():
        tar.addfile(_header(name, tarfile.DIRTYPE, mode=0o755))
        _add_entries(tar, path, f"{name}/", roots)
    elif path.is_file():
        mode = 0o755 if is_executable(path) else 0o644
        with path.open("rb") as file:
            tar.addfile(_header(name, mode=mode, size=os.fstat(file.fileno()).st_size), file)


def _header(
    name: str, kind: bytes = tarfile.REGTYPE, mode: int = 0o644, size: int = 0
) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.type, header.mode, header.size = kind, mode, size
    return header
