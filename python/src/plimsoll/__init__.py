"""Run Python functions and programs on a Plimsoll cluster."""

from . import _joblib_hook
from ._async_client import AsyncClient, AsyncJob
from ._client import Client, Job
from ._errors import BadInputError, Error, JobError, NotFoundError, UnavailableError
from ._executor import Executor
from ._future import Future
from ._local import local_cluster
from ._replies import Capacity, Event, JobInfo, Kind, Node, Usage
from ._serve import serve

__all__ = [
    "AsyncClient",
    "AsyncJob",
    "BadInputError",
    "Capacity",
    "Client",
    "Error",
    "Event",
    "Executor",
    "Future",
    "Job",
    "JobError",
    "JobInfo",
    "Kind",
    "Node",
    "NotFoundError",
    "UnavailableError",
    "Usage",
    "local_cluster",
    "serve",
]

_joblib_hook.install()
