import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import ROOT


def run(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def first_example(page):
    blocks = (ROOT / page).read_text().split("```python\n")[1:]
    return next(code for block in blocks if "import plimsoll" in (code := block.split("```")[0]))


def from_a_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT / "python")
    (wheel,) = folder.glob("plimsoll-*-py3-none-any.whl")
    return wheel


def from_git(folder):
    """A copy, since the checkout's last commit may not be what is being tested."""
    shutil.copytree(
        ROOT / "python", folder / "python", ignore=shutil.ignore_patterns(".*", "tests")
    )
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    env = {"PATH": os.environ["PATH"]}
    for step in (["init"], ["add", "."], ["commit", "--message=test"]):
        run(*git, *step, env=env)
    return f"git+{folder.as_uri()}#subdirectory=python"


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_the_first_examples_run_in_a_new_environment(cluster, tmp_path, source):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", python, "install", source(tmp_path / "source"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/plimsoll/py.typed"))
    for page in ("README.md", "docs/python.md", "python/README.md"):
        example = first_example(page)
        (tmp_path / "example.py").write_text(example)
        promised = re.findall(r"print\(.*\)  # (.*)", example)
        assert promised and run(python, "example.py", cwd=tmp_path).splitlines() == promised


def test_its_version_is_the_projects():
    def version(path):
        return re.search(r'^version = "(.*)"', (ROOT / path).read_text(), re.MULTILINE)[1]

    for package in ("python", "python/snakemake-executor-plugin-plimsoll"):
        assert version(f"{package}/pyproject.toml") == version("Cargo.toml")
