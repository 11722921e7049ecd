"""Adds up an array through OWSLib: once while it waits, and once with a callback."""

import json
import sys

from owslib.ogcapi.processes import Processes  # type: ignore[import-not-found]


def main(url: str, callback: str) -> None:
    server = Processes(url)
    json.dump(server.execute("sum", {"numbers": [1, 2, 3]}), sys.stdout)
    # `execute` has no argument for a subscriber, so this takes the step below it.
    server.headers["Prefer"] = "respond-async"
    request = {"inputs": {"numbers": [4, 5]}, "subscriber": {"successUri": callback}}
    server._request(method="POST", path="processes/sum/execution", data=request)


if __name__ == "__main__":
    main(*sys.argv[1:])
