"""The token that `plimsoll invite` prints: a server, its authority and a login."""

from __future__ import annotations

import base64
import json
import re
from dataclasses import dataclass, field, fields

_VERSION = "plimsoll1_"


@dataclass(frozen=True)
class Invitation:
    url: str
    ca: str
    user: str
    password: str = field(repr=False)
    namespace: str


def parse(token: str, source: str) -> Invitation:
    """Mail and terminals break long lines, so white space is ignored. No error repeats a secret."""
    text = "".join(token.split())
    if not text.startswith(_VERSION):
        if re.match(r"plimsoll\d+_", text):
            raise ValueError(f"{source} is from a later release: upgrade the plimsoll package")
        raise ValueError(f"{source} is not a token of `plimsoll invite`, which begins {_VERSION}")
    try:
        parts = json.loads(base64.urlsafe_b64decode(text.removeprefix(_VERSION) + "=="))
        values = [parts[part.name] for part in fields(Invitation)]
        if all(isinstance(value, str) for value in values):
            return Invitation(*values)
    except (ValueError, KeyError, TypeError):
        pass
    raise ValueError(f"{source} is damaged or cut short: copy the whole token again")
