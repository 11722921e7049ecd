import json
import sys

import pytest
from harness import python

import plimsoll

WORKER = """
import os, plimsoll, numpy

async def later(value):
    return value

def work(action, value=None):
    print("working")
    if action == "refuse":
        raise plimsoll.BadInputError("too\\nlong")
    return {
        "echo": lambda: {"value": value, "pid": os.getpid()},
        "bytes": lambda: value * 2,
        "array": lambda: numpy.arange(value),
        "file": lambda: open(value).read(),
        "async": lambda: later(value),
    }[action]()

plimsoll.serve(work)
"""


@pytest.fixture
def ask(client):
    def ask(files=None, **inputs):
        command = [sys.executable, "-c", WORKER]
        return client.call(command, warm=True, stdin=json.dumps(inputs), inputs=files)

    return ask


def test_a_function_answers_with_json_or_bytes(ask):
    first = ask(action="echo", value="é")
    assert (json.loads(first.stdout)["value"], first.stderr) == ("é", "working\n")
    assert ask(action="bytes", value={"base64": "/w=="}).stdout_bytes == b"\xff\xff"
    assert ask(action="array", value=3).stdout == "[0, 1, 2]"
    assert ask(action="async", value=1).stdout == "1"
    assert ask({"a.txt": b"text"}, action="file", value="a.txt").stdout == '"text"'
    long = "x" * (9 << 20)
    assert json.loads(ask(action="echo", value=long).stdout)["value"] == long


def test_a_bad_input_and_an_exception_fail_only_their_job(ask):
    with pytest.raises(plimsoll.JobError, match=r"code 2\nbad inputs: .*'action'"):
        ask(value=1)
    with pytest.raises(plimsoll.JobError, match=r"(?s)code 1\n.*KeyError: 'other'"):
        ask(action="other")
    with pytest.raises(plimsoll.JobError, match=r"code 65\nworking\ntoo long"):
        ask(action="refuse")
    assert ask(action="array", value=1).stdout == "[0]"


def test_outside_a_node_it_says_how_to_run_it(tmp_path):
    script = python(tmp_path, "import plimsoll; plimsoll.serve(print)")
    assert "plimsoll run --warm" in script.communicate()[1]
