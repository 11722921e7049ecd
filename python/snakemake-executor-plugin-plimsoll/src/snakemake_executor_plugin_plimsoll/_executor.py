"""Snakemake's side: each of its jobs becomes a request, and each outcome a report."""

from __future__ import annotations

import asyncio
import dataclasses
import os
import re
import shlex
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import SharedFSUsage
from snakemake_interface_executor_plugins.utils import encode_target_jobs_cli_args, format_cli_value

from . import _rules
from ._needs import Declaration
from ._rules import Job
from ._settings import ExecutorSettings

if TYPE_CHECKING:
    from plimsoll import JobInfo

# Outcomes arrive by themselves, so a check costs the cluster nothing.
_CHECK_SECONDS = 0.05
_SHOWN_LINES = 50
# The Snakemake in each job need not start a solver to choose it, nor bury what the rule prints.
_INNER_FLAGS = "--scheduler greedy --quiet progress rules host"
# Only these override a rule's own `retries`, which would otherwise be spent in each job as well.
_NO_RETRIES = "--preemptible-rules --preemptible-retries 0"


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        # Every start of Snakemake imports every plug-in, also the one in each job.
        import plimsoll

        from ._batch import Batch

        shared = self.workflow.storage_settings.shared_fs_usage
        if not {SharedFSUsage.SOURCES, SharedFSUsage.SOFTWARE_DEPLOYMENT} <= set(shared):
            raise WorkflowError(
                "Plimsoll's nodes must share the workflow's folder and its software: "
                "--shared-fs-usage needs `sources` and `software-deployment`."
            )
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("--executor plimsoll cannot go with --immediate-submit.")
        self._settings: ExecutorSettings = self.executor_settings or ExecutorSettings()
        self._name = self._settings.workflow or _rules.workflow_name(str(self.snakefile))
        self._requires = _rules.labels(self._settings.requires)
        try:
            self._batch = Batch(self._name, self.logger.warning)
        except (plimsoll.Error, ValueError) as error:
            raise WorkflowError(f"Plimsoll: {error}") from None
        self.logger.info(f"Plimsoll batch: {self._batch.name}")

    def run_jobs(self, jobs: list[Job]) -> None:
        # An idle cluster starts the first to arrive.
        super().run_jobs(sorted(jobs, key=_rules.priority, reverse=True))

    def run_job(self, job: Job) -> None:
        from ._batch import Request

        info = SubmittedJobInfo(job)
        line = f"{self.format_job_exec(job)} {_INNER_FLAGS} {_NO_RETRIES}"
        name = f"Job {job.jobid} ({job.name})"

        def on_submit(job_id: str) -> None:
            replaced = f", in place of {info.external_jobid}" if info.external_jobid else ""
            info.external_jobid = job_id
            self.logger.info(f"{name} is Plimsoll's job {job_id}{replaced}.")

        gpus = _rules.gpus(job)
        request = Request(
            declaration=Declaration(
                kind=_rules.kind(self._name, job),
                threads=job.threads,
                memory=_rules.memory(job, self._default_memory()),
                obey_memory=self._settings.obey_memory,
                resources={"gpu": gpus} if gpus else {},
                requires=self._requires,
            ),
            command=lambda threads: f"{line} {self._thread_flags(job, threads)}",
            fields={
                # With a `cwd` a job is exclusive, so two attempts never write the same file.
                "cwd": self.workflow.workdir_init,
                "env": {"PATH": os.environ.get("PATH", os.defpath), **self.envvars()},
                "size": _rules.input_bytes(job),
                "priority": _rules.priority(job),
                "timeout": _rules.timeout(job),
                # A later run of it takes this one's place in the batch.
                "work": str(job.jobid),
            },
            on_submit=on_submit,
        )
        # This marks its outputs as incomplete, which must come before it can write any.
        self.report_job_submission(info)
        info.aux = {"outcome": self._batch.run(request)}

    def format_job_exec(self, job: Job) -> str:
        texts = [
            *encode_target_jobs_cli_args(job.get_target_spec()),
            *job.get_wait_for_files(),
            *self.dag.get_unneeded_temp_files(job),
            self.snakefile,
            self.tmpdir,
            f"{self.get_jobscript(job)}.waitforfilesfile.txt",
        ]
        return _quoted_for_a_shell(super().format_job_exec(job), map(str, texts))

    def get_python_executable(self) -> str:
        return shlex.quote(super().get_python_executable())

    def get_job_exec_prefix(self, job: Job) -> str:
        """An attempt that was lost may have got as far as protecting an output."""
        outputs = [path for member in _rules.members(job) for path in member.output]
        new = [
            path for path in outputs if path.is_flagged("protected") and not os.path.exists(path)
        ]
        return f"(chmod -Rf u+w -- {shlex.join(new)} || true)" if new else ""

    def _default_memory(self) -> object:
        default = self.workflow.resource_settings._parsed_default_resources.get("mem_mb")
        # A default that is a plain number cannot be told from a rule's own, which must be obeyed.
        return None if self._settings.obey_memory and not default.is_evaluable() else default

    def _thread_flags(self, job: Job, threads: int) -> str:
        """They replace Snakemake's own, by which a rule would get at most its machine's cores."""
        cores = max(job.threads, 1) if self.cores == "all" else self.cores
        limit = self.workflow.resource_settings.max_threads or threads
        return f"--cores {cores} --max-threads {min(threads, limit)}"

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        for info in active_jobs:
            outcome = info.aux and info.aux["outcome"]
            if not outcome or not outcome.done() or outcome.cancelled():
                yield info
            elif error := outcome.exception():
                self._fail(info, f"Plimsoll: {error}. ")
            elif outcome.result().state == "succeeded":
                self.report_job_success(info)
            else:
                self._fail(info, _failure(outcome.result()))

    def _fail(self, info: SubmittedJobInfo, message: str) -> None:
        if info.job.is_group():
            # Snakemake drops a group's message.
            self.logger.error(message)
        self.report_job_error(info, msg=message)

    async def sleep(self) -> None:
        await asyncio.sleep(_CHECK_SECONDS)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """`shutdown` follows, and cancels the whole batch."""

    def shutdown(self) -> None:
        # First, so that cancelled jobs are not reported as errors.
        with self.lock:
            self.wait = False
        if batch := self.__dict__.pop("_batch", None):
            batch.close()
        super().shutdown()


def _quoted_for_a_shell(line: str, texts: Iterable[str]) -> str:
    """Snakemake quotes for Python, so the shell would expand a name such as `it's $5`."""
    risky = [text for text in texts if '"' in text or repr(text) != f"'{text}'"]
    mended = {format_cli_value(text, quote=True): shlex.quote(text) for text in risky}
    pattern = "|".join(map(re.escape, sorted(mended, key=len, reverse=True)))
    return re.sub(pattern, lambda found: mended[found[0]], line) if mended else line


def _failure(job: JobInfo) -> str:
    from plimsoll import JobError

    lines = [f"Plimsoll's {JobError(dataclasses.replace(job, stderr_bytes=b''))}"]
    for stream, output in (("stdout", job.stdout), ("stderr", job.stderr)):
        if last := output.splitlines()[-_SHOWN_LINES:]:
            lines += [f"The end of its {stream}:", *(f"| {line}" for line in last)]
    return "\n    ".join([*lines, f"`plimsoll logs {job.id}` has all that it printed. "])
