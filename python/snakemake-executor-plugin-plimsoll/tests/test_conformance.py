"""Snakemake's own tests of an executor, on a shared folder."""

import pytest

# Only the module, so that pytest collects none of its classes. One of them talks to an S3 server.
from snakemake.common import tests

from snakemake_executor_plugin_plimsoll import ExecutorSettings


@pytest.mark.usefixtures("cluster")
class TestWorkflows(tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "plimsoll"

    def get_executor_settings(self):
        return ExecutorSettings()
