import signal
from pathlib import Path

import pytest
from harness import unfinished, until

GIB = 1 << 30
WAIT = "until [ -e go ]; do sleep 0.05; done"


def test_a_rules_directives_reach_its_job(cluster, snakemake, tmp_path):
    snakefile = """
        envvars: "SECRET"
        SHOW = "echo {threads} $PLIMSOLL_CPUS $PLIMSOLL_MEMORY $PLIMSOLL_NODE > {output}"

        rule all:
            input: "plain", "wide", "gpu", "secret", "piped"
        rule plain:
            output: "plain"
            shell: SHOW
        rule wide:
            output: "wide"
            threads: 64
            resources: mem="1TB"
            shell: SHOW
        rule gpu:
            output: "gpu"
            resources: nvidia_gpu=2
            shell: "echo $PLIMSOLL_NODE $CUDA_VISIBLE_DEVICES > {output}"
        rule secret:
            output: "secret"
            shell: "printenv SECRET > {output}; cat /proc/$PPID/cmdline > command"
        rule produce:
            output: pipe("pipe")
            threads: 2
            shell: "echo {threads} > {output}"
        rule consume:
            input: "pipe"
            output: "piped"
            threads: 2
            shell: "cat {input} > {output}"
    """
    secret = 'it\'s $HOME `id` "x"'
    run = snakemake("--plimsoll-workflow=w", snakefile=snakefile, env={"SECRET": secret}).succeeds()

    def read(name):
        return (tmp_path / name).read_text().strip()

    # Without `needs`, the variables have the node's budget.
    assert read("plain") == f"1 2 {GIB} n1"
    assert read("wide") == f"2 2 {GIB} n1"
    assert "w:wide declares 1000.0 GB, and the largest node has 1.1." in run.printed
    assert read("gpu") == "large 0,1"
    assert read("piped") == "2"
    assert read("secret") == secret
    assert "--target-jobs" in read("command")
    assert "SECRET" not in read("command") + cluster.run("jobs", "--json").stdout.decode()
    kinds = {job.kind for job in cluster.client.wait_batch(run.batch)}
    assert kinds == {"w:plain", "w:wide", "w:gpu", "w:secret", "w:consume+produce"}


def test_a_group_with_odd_names_runs_in_its_workdir(cluster, snakemake, tmp_path):
    name = "it's $HOME `id` \\n é"
    folder = tmp_path / "a 'b' $c"
    folder.mkdir()
    (folder / f"{name}.in").write_text("text")
    snakefile = f"""
        workdir: {folder.name!r}
        rule all:
            input: {name!r} + ".out"
        rule copy:
            input: "{{name}}.in"
            output: temp("{{name}}.tmp")
            group: "g"
            shell: "cp {{input:q}} {{output:q}}"
        rule shout:
            input: "{{name}}.tmp"
            output: "{{name}}.out"
            group: "g"
            resources: mem_mb=lambda wildcards, input: 100 + input.size_mb
            shell: "tr a-z A-Z < {{input:q}} > {{output:q}}"
    """
    snakemake(snakefile=snakefile).succeeds()
    assert (folder / f"{name}.out").read_text() == "TEXT"


def test_declared_memory_is_only_the_first_guess_unless_it_is_obeyed(cluster, snakemake, tmp_path):
    snakefile = """
        rule all:
            input: expand("{n}.out", n=range(config["jobs"]))
        rule greedy:
            output: "{n}.out"
            resources: mem_mb=600
            shell: "echo $PLIMSOLL_MEMORY > {output}"
    """

    def floors(jobs, *flags):
        run = snakemake("--forceall", *flags, "--config", f"jobs={jobs}", snakefile=snakefile)
        ended = cluster.client.wait_batch(run.succeeds().batch)
        assert [job.state for job in ended] == ["succeeded"] * jobs
        return sorted(int((tmp_path / f"{n}.out").read_text()) for n in range(jobs))

    # The cluster's memory lets five into the queue, and the last waits in the plug-in. The
    # second and the third may start before the plug-in has replaced them.
    first, _, _, *others = floors(6)
    assert (first, others) == (600_000_000, [GIB] * 3)
    assert floors(1) == [GIB]
    assert floors(1, "--plimsoll-obey-memory", "--default-resources=mem_mb=600") == [600_000_000]


def test_each_retry_is_one_job_with_its_own_memory(cluster, snakemake, tmp_path):
    snakefile = """
        rule broken:
            output: "out"
            retries: 2
            resources: mem_mb=lambda wildcards, attempt: 100 * attempt
            shell: "echo {resources.mem_mb} $PLIMSOLL_MEMORY >> tries; exit 1"
    """
    assert snakemake("--plimsoll-obey-memory", snakefile=snakefile).wait() == 1
    tries = (tmp_path / "tries").read_text().splitlines()
    assert tries == [f"{megabytes} {megabytes}000000" for megabytes in (100, 200, 300)]


def test_a_failure_is_shown_with_its_id_and_its_output(cluster, snakemake, tmp_path):
    (tmp_path / "in").write_bytes(b"x" * 1234)
    snakefile = """
        rule broken:
            input: "in"
            output: "out"
            priority: 7
            resources: runtime="2h", mem_mb=100
            shell: "touch {output}; echo $((6 * 7)) out; echo $((6 * 7)) err >&2; exit 3"
    """
    events = cluster.client.events()
    run = snakemake("--plimsoll-requires=site=here", snakefile=snakefile)
    assert run.wait() == 1
    (job,) = cluster.client.wait_batch(run.batch)
    for text in (f"job {job.id} failed on n1", "| 42 out", "| 42 err", f"plimsoll logs {job.id}"):
        assert text in run.printed
    assert not (tmp_path / "out").exists()
    end = next(it.fields for it in events if (it.job, it.type) == (job.id, "finished"))
    spec = end.get("job") or end["spec"]
    assert (spec["size"], spec["priority"], spec["timeout"]) == (1234, 7, 7200)
    assert (spec["needs"], spec["requires"]) == ({"memory": 100_000_000}, {"site": "here"})


def test_so_is_a_groups(cluster, snakemake):
    snakefile = """
        rule broken:
            output: "out"
            group: "g"
            shell: "echo $((6 * 7)) err >&2; exit 3"
    """
    run = snakemake(snakefile=snakefile)
    assert run.wait() == 1
    (job,) = cluster.client.wait_batch(run.batch)
    assert f"job {job.id} failed" in run.printed and "| 42 err" in run.printed


def test_ctrl_c_cancels_running_and_waiting_jobs(cluster, snakemake, tmp_path):
    snakefile = f"""
        rule all:
            input: expand("{{n}}.out", n=range(20))
        rule stuck:
            output: "{{n}}.out"
            resources: mem_mb=900
            shell: "echo $$ > pid.new; mv pid.new pid; {WAIT}"
    """
    run = snakemake(snakefile=snakefile)
    run.until((tmp_path / "pid").exists)
    run.send_signal(signal.SIGINT)
    assert run.wait() != 0
    assert not unfinished(cluster.client)
    states = [job.state for job in cluster.client.wait_batch(run.batch)]
    assert len(states) > 1 and set(states) == {"cancelled"}
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()
    assert "Traceback" not in run.printed and "Error in rule" not in run.printed


def test_a_job_starts_afresh_after_its_nodes_loss(two_nodes, snakemake, tmp_path):
    snakefile = f"""
        rule slow:
            output: file=protected("file"), folder=directory("folder")
            shell:
                "echo $PLIMSOLL_ATTEMPT >> {{output.file}}; chmod a-w {{output.file}};"
                "mkdir {{output.folder}}; ln -s $PLIMSOLL_NODE node.$PLIMSOLL_ATTEMPT; {WAIT}"
    """
    run = snakemake(snakefile=snakefile)
    run.until((tmp_path / "node.1").is_symlink)
    two_nodes.kill(str((tmp_path / "node.1").readlink()))
    run.until((tmp_path / "node.2").is_symlink)
    (tmp_path / "go").touch()
    run.succeeds()
    assert (tmp_path / "file").read_text() == "2\n"
    assert "Nothing to be done" in snakemake().succeeds().printed


def test_a_job_that_waits_for_a_node_that_left_takes_a_smaller_one(two_nodes, snakemake, tmp_path):
    two_nodes.node("n3", "--label=site=a", "--memory=1GiB")
    two_nodes.node("n4", "--label=site=a", "--memory=2GiB")
    until(lambda: len(two_nodes.client.nodes()) == 4)
    assert two_nodes.run("cap", "w:large", "0").returncode == 0
    snakefile = """
        rule large:
            output: "out"
            resources: mem="1TB"
            shell: "echo $PLIMSOLL_NODE > {output}"
    """
    run = snakemake("--plimsoll-workflow=w", "--plimsoll-requires=site=a", snakefile=snakefile)
    run.until(lambda: unfinished(two_nodes.client))
    two_nodes.processes["n4"].terminate()
    two_nodes.processes["n4"].wait()
    assert two_nodes.run("cap", "w:large", "1").returncode == 0
    run.succeeds()
    assert (tmp_path / "out").read_text() == "n3\n"


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--plimsoll-requires=here"], {}, "expected KEY=VALUE"),
        (["--set-resources=a:gpu=a100"], {}, "gpu is 'a100', not a whole number"),
        (["--immediate-submit", "--notemp"], {}, "cannot go with --immediate-submit"),
        (["--shared-fs-usage=input-output"], {}, "must share the workflow's folder"),
        ([], {"PLIMSOLL_JOIN": "nonsense"}, "token"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(cluster, snakemake, flags, env, cause):
    run = snakemake(*flags, snakefile="rule a:\n  output: 'a'\n  shell: 'touch a'", env=env)
    assert run.wait() == 1
    assert cause in run.printed and "Traceback" not in run.printed
