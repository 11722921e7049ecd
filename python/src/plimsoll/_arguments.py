"""The stored files that hold an Executor's large arguments and functions."""

from __future__ import annotations

import asyncio
import io
from collections.abc import Iterable
from dataclasses import dataclass

from ._connection import BusyError
from ._packing import Blob, Files
from ._store import Store

# Of the store's size: what unfinished calls may hold, and what stays in case a later call needs it.
# Together they stay under the half at which the cluster removes files early.
_SHARE_IN_USE, _SHARE_IDLE = 1 / 4, 1 / 16
_MOST_IDLE = 256


@dataclass
class _File:
    object: str
    size: int
    users: int = 0


class ArgumentFiles:
    """Their names are this Executor's own, since a content-named file could not be removed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: dict[str, _File] = {}
        """Those that were used last come last."""
        self._doubted: set[str] = set()
        self._turn = asyncio.Lock()
        self._released = asyncio.Event()

    async def hold(self, files: Files) -> dict[str, str]:
        """Each file's object. Waits while other calls hold too much of the store."""
        async with self._turn:
            if files.keys() - self._files.keys():
                await self._make_room(files)
            for name, blob in files.items():
                known = self._files.get(name)
                if known is None:
                    stored = await self._put(blob, files)
                    self._files[name] = _File(stored, len(blob.data))
                elif name in self._doubted and not await self._store.has(known.object):
                    known.object = await self._put(blob, files)
                self._doubted.discard(name)
            for name in files:
                self._files[name] = self._files.pop(name)
                self._files[name].users += 1
            return {name: self._files[name].object for name in files}

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            self._files[name].users -= 1
            self._released.set()

    def doubt(self, names: Iterable[str]) -> None:
        """A crowded store may have dropped these."""
        self._doubted.update(names)

    async def remove_all(self) -> None:
        async with self._turn:
            for name in list(self._files):
                await self._store.remove(self._files[name].object)

    async def _put(self, blob: Blob, files: Files) -> str:
        while True:
            try:
                return await self._store.put(io.BytesIO(blob.data))
            except BusyError:
                # Others have filled the store. Our own files are all that we can free.
                if not self._others(files):
                    raise
            await self._wait_until_held(files, at_most=0)
            await self._remove_idle(files, keep=0)

    async def _make_room(self, files: Files) -> None:
        room = await self._store.room()
        needed = sum(len(blob.data) for name, blob in files.items() if name not in self._files)
        await self._wait_until_held(files, at_most=max(0, room * _SHARE_IN_USE - needed))
        await self._remove_idle(files, keep=room * _SHARE_IDLE)

    async def _wait_until_held(self, files: Files, at_most: float) -> None:
        while sum(file.size for file in self._others(files).values() if file.users) > at_most:
            self._released.clear()
            await self._released.wait()

    async def _remove_idle(self, files: Files, keep: float) -> None:
        idle = [name for name, file in self._others(files).items() if not file.users]
        size = sum(self._files[name].size for name in idle)
        while idle and (size > keep or len(idle) > _MOST_IDLE):
            oldest = self._files.pop(idle.pop(0))
            size -= oldest.size
            await self._store.remove(oldest.object)

    def _others(self, files: Files) -> dict[str, _File]:
        return {name: file for name, file in self._files.items() if name not in files}
