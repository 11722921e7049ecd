"""Turning a job's keywords into its message, with its files in the store."""

from __future__ import annotations

import asyncio
import base64
import io
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._archive import archive
from ._connection import Connection
from ._fields import JobFields, spell
from ._keywords import check_keywords
from ._replies import Json
from ._settings import StrPath
from ._store import Store, content_name, is_executable

# A longer stdin travels as a file.
_INLINE_STDIN = 32 << 10
_KEYWORDS = ("command", *JobFields.__annotations__)


class Uploads:
    """For jobs that are submitted together. A file or folder that many name is uploaded once."""

    def __init__(self, connection: Connection, store: Store) -> None:
        self._connection, self._store = connection, store
        self._files: dict[Path, str] = {}
        self._bundles: dict[str, str] = {}

    async def job(self, keywords: Mapping[str, Any]) -> Json:
        check_keywords(keywords, _KEYWORDS)
        job = spell(keywords)
        command = job.get("command")
        is_words = isinstance(command, list) and all(isinstance(word, str) for word in command)
        if not command or not (is_words or isinstance(command, str)):
            raise TypeError(f"`command` takes a string or a list of strings, not {command!r}")
        job.setdefault("id", f"py-{secrets.token_hex(8)}")
        if "inputs" in job:
            job["inputs"] = {name: await self._object(it) for name, it in job["inputs"].items()}
        if "stdin_file" in job:
            if "stdin" in job:
                raise ValueError("`stdin_file` cannot go with `stdin`")
            job["stdin_file"] = await self._object(job["stdin_file"])
        if "stdin" in job:
            job |= await self._stdin(job.pop("stdin"))
        if "bundle" in job:
            job["bundle"] = {"object": await self._bundle(job["bundle"])}
            job["bundle"] |= {"setup": job.pop("setup")} if "setup" in job else {}
        elif "setup" in job:
            raise ValueError("`setup` needs a `bundle` to run in")
        return job

    async def upload(self, source: StrPath | bytes) -> str:
        if isinstance(source, bytes):
            return await self._store.put(io.BytesIO(source))
        path = Path(source)
        if path not in self._files:
            if path.is_dir():
                raise ValueError(f"{path} is a folder: name its files, or make it the `bundle`")
            with path.open("rb") as file:
                self._files[path] = await self._store.put(file, is_executable(path))
        return self._files[path]

    async def _object(self, source: StrPath | bytes) -> str:
        if not isinstance(source, str):
            return await self.upload(source)
        if os.path.isfile(source) and not await self._store.has(source):
            raise ValueError(f"a string names a stored object: for a file, give Path({source!r})")
        return source

    async def _stdin(self, stdin: str | bytes) -> Json:
        if not isinstance(stdin, str | bytes):
            raise TypeError(f"`stdin` takes text or bytes, not {type(stdin).__name__}")
        data = stdin.encode() if isinstance(stdin, str) else stdin
        if len(data) > self._connection.fit(_INLINE_STDIN):
            return {"stdin_file": await self.upload(data)}
        if isinstance(stdin, str):
            return {"stdin": stdin}
        return {"stdin": {"base64": base64.b64encode(data).decode()}}

    async def _bundle(self, folder: str) -> str:
        if folder not in self._bundles:
            with await asyncio.to_thread(archive, folder) as file:
                name = await asyncio.to_thread(content_name, file)
                await self._store.share(file, name)
            self._bundles[folder] = name
        return self._bundles[folder]
