"""Prints a Snakefile that replays a Nextflow trace with the program `work`, scaled down.

Arguments: the trace, `work`, and what to divide time, memory and CPU use by. The trace must have
raw numbers (`trace.raw = true`). Each process is a rule, and each task a job. A trace has no
dependencies, so all jobs are ready at once.
"""

import csv
import re
import shlex
import sys
from collections import defaultdict

COLUMNS = ("process", "memory", "realtime", "%cpu", "peak_rss")
RULE = """
rule {name}:
    output: touch("{name}/{{task}}")
    params: steps=lambda wildcards: {steps!r}[int(wildcards.task)]
    resources: mem_mb={megabytes}
    shell: {command!r}
"""


def read(path: str) -> dict[str, list[dict[str, str]]]:
    """The tasks of each process."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = file.readlines()
    rows = csv.DictReader(lines, delimiter=max("\t;,", key="".join(lines[:1]).count))
    if missing := [name for name in COLUMNS if name not in (rows.fieldnames or ())]:
        sys.exit(f"{path} lacks the columns {', '.join(missing)}")
    processes = defaultdict(list)
    for row in rows:
        for name in COLUMNS[1:]:
            if not re.fullmatch(r"\d+(\.\d+)?", row[name] or ""):
                sys.exit(
                    f"{path}, line {rows.line_num}: {name} is {row[name]!r}, not a raw number"
                )
        processes[row["process"]].append(row)
    return processes


def main() -> None:
    trace, work = sys.argv[1:3]
    time, memory, cpu = map(float, sys.argv[3:])

    def steps(task: dict[str, str]) -> str:
        seconds = float(task["realtime"]) / 1000 / time
        busy = seconds * min(1, float(task["%cpu"]) / 100 / cpu)
        mebibytes = round(float(task["peak_rss"]) / memory / 2**20)
        return f"take={mebibytes} compute={busy:.3f} sleep={seconds - busy:.3f}"

    rules, counts = [], {}
    for number, (process, tasks) in enumerate(read(trace).items()):
        name = re.sub(r"\W", "_", f"p{number}_{process.rpartition(':')[2]}")
        counts[name] = len(tasks)
        rule = RULE.format(
            name=name,
            steps=[steps(task) for task in tasks],
            megabytes=round(
                max(float(task["memory"]) for task in tasks) / memory / 1e6
            ),
            command=f"{shlex.quote(work)} {{params.steps}}",
        )
        rules.append(rule)
    print(f"COUNTS = {counts!r}\n\nrule all:")
    print(
        '    input: [f"{name}/{task}" for name in COUNTS for task in range(COUNTS[name])]'
    )
    print(*rules, sep="")


if __name__ == "__main__":
    main()
