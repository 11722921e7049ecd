"""examples/variants gives the same variants however it is run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PLIMSOLL, ROOT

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


def test_five_submits_need_no_shared_folder(samples, local, two_nodes, tmp_path):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    path = f"{Path(PLIMSOLL).parent}:{os.environ['PATH']}"
    run(EXAMPLE / "cluster.sh", cwd=tmp_path, env=os.environ | {"PATH": path})
    assert variants(tmp_path) == variants(local)
    assert (EXAMPLE / "cluster.sh").read_text().count("plimsoll submit") == 5
    # No job has worked here, and files have gone from node to node.
    assert set(os.listdir(tmp_path)) == {*os.listdir(samples), "variants.vcf"}
    jobs = list(two_nodes.client.jobs())
    assert len(jobs) == 38 and {job.node for job in jobs} == {"n1", "n2"}
