"""examples/variants gives the same variants however it is run."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT

EXAMPLE = ROOT / "examples/variants"


def run(*command, cwd, **options):
    ended = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def variants(folder):
    """Without the header's lines that have dates and paths."""
    lines = (folder / "variants.vcf").read_text().splitlines()
    return [line for line in lines if not line.startswith("##")]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    for tool in ("bwa", "samtools", "bcftools"):
        assert shutil.which(tool), f"on Debian: apt install {tool}"
    folder = tmp_path_factory.mktemp("samples")
    run(sys.executable, EXAMPLE / "generate.py", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def local(samples, tmp_path_factory):
    folder = shutil.copytree(samples, tmp_path_factory.mktemp("local"), dirs_exist_ok=True)
    run(EXAMPLE / "local.sh", cwd=folder)
    return folder


def test_the_local_script_finds_what_was_planted(local):
    query = ["query", "-i", 'GT="alt"', "-f", r"[%SAMPLE\t%POS\t%REF\t%ALT\n]", "variants.vcf"]
    found = run("bcftools", *query, cwd=local).splitlines()
    assert len(found) > 100
    assert sorted(found) == sorted((local / "planted.tsv").read_text().splitlines())


def test_the_snakefile_outlasts_a_node(samples, local, two_nodes, snakemake, tmp_path):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    client = two_nodes.client
    workflow = snakemake(f"--snakefile={EXAMPLE / 'Snakefile'}")
    workflow.until(lambda: workflow.printed.count("Finished jobid") >= 19)
    # A job that has only just started cannot end before its node does.
    started = next(event for event in client.events() if event.type == "started")
    two_nodes.kill(started.node)
    workflow.succeeds()
    assert client.get(started.job).attempts > 1
    assert variants(tmp_path) == variants(local)
