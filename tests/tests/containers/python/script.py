"""Runs 500 jobs on nodes that have neither its module nor that module's package."""

import sys
from pathlib import Path

import mine
import plimsoll

with plimsoll.Executor(
    bundle=Path(__file__).parent,
    requirements=sys.argv[1:],
    setup="echo $PLIMSOLL_NODE >>/shared/setups",
    env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/shared/wheels"},
) as pool:
    for future in [pool.submit(mine.describe, number) for number in range(1, 501)]:
        print(future.result())
