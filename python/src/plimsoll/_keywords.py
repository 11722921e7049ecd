"""Catching a mistyped keyword."""

import difflib
from collections.abc import Collection, Iterable


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
            advice = f"did you mean `{close[0]}`?" if close else f"there are {', '.join(known)}"
            raise TypeError(f"unknown keyword `{name}`: {advice}")
