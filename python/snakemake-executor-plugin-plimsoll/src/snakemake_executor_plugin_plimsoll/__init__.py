"""`snakemake --executor plimsoll`. Snakemake finds the plug-in by this package's name."""

from snakemake_interface_executor_plugins.settings import CommonSettings

from ._executor import Executor
from ._settings import ExecutorSettings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # They go in the job's `env`, since anyone on a node can read a command line.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
