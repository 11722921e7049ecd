"""A module of the user's own, which needs a package from PyPI."""

import os

import humanize  # type: ignore[import-not-found, unused-ignore]


def describe(number: int) -> str:
    return f"{humanize.ordinal(number)} on {os.environ['PLIMSOLL_NODE']}"
