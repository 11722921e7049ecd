"""One turn of one system at one benchmark. The last line of its output is JSON: times in seconds.

submit SYSTEM WARM_UP CALLS    the time for all
latency SYSTEM WARM_UP CALLS   the time for each
map CALLS STEPS [CHUNKSIZE]    cold, and warm. With a chunksize it is ProcessPoolExecutor
step                           the CPU time for one of `churn`'s steps
"""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

CORES = int(os.environ["CORES"])
LOOPBACK = "127.0.0.1"
MASK = 2**64 - 1

# Submits `same` for each number, and then collects the results, in the system's own way.
Run = Callable[[range], list[int]]


def same(number: int) -> int:
    return number


def churn(steps: int, number: int) -> int:
    """Steps of Knuth's linear congruential generator."""
    for _ in range(steps):
        number = (number * 6364136223846793005 + 1442695040888963407) & MASK
    return number


def plimsoll_executor() -> Callable[[], Executor]:
    import plimsoll  # type: ignore[import-not-found, unused-ignore]

    make: Callable[[], Executor] = plimsoll.Executor
    return make


@contextmanager
def on_executor(executor: Executor) -> Iterator[Run]:
    def run(numbers: range) -> list[int]:
        futures = [executor.submit(same, number) for number in numbers]
        return [future.result() for future in futures]

    with executor:
        yield run


@contextmanager
def server(*command: str) -> Iterator[str]:
    """Starts a program with `--port`, and gives its address once it listens."""
    port = int(os.environ["FREE_PORT"])
    process = subprocess.Popen([*command, "--port", str(port)], stdout=sys.stderr)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, port)) == 0:
                    break
            assert process.poll() is None, f"{command[0]} exited"
            time.sleep(0.05)
        yield f"{LOOPBACK}:{port}"
    finally:
        process.terminate()
        process.wait()


@contextmanager
def on_ray() -> Iterator[Run]:
    # Or else it probes the clouds' metadata addresses, posts a report, and finds its own address
    # by connecting to a public one.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = "off"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray  # type: ignore[import-not-found, unused-ignore]

    cli = Path(sys.executable).with_name("ray")
    subprocess.run(
        [cli, "get-auth-token", "--generate"], check=True, stdout=subprocess.DEVNULL
    )
    with ray.init(
        "local", num_cpus=CORES, include_dashboard=False, _node_ip_address=LOOPBACK
    ):
        task = ray.remote(same)
        yield lambda numbers: ray.get([task.remote(number) for number in numbers])


@contextmanager
def on_celery() -> Iterator[Run]:
    from celery import Celery  # type: ignore[import-not-found, import-untyped, unused-ignore]

    with server("redis-server", "--bind", LOOPBACK) as address:
        app = Celery(broker=f"redis://{address}", backend=f"redis://{address}")
        app.conf.task_acks_late = True
        task = app.task(same, name="same")
        flags = ["worker", f"--concurrency={CORES}"]
        worker = multiprocessing.get_context("fork").Process(
            target=app.worker_main, args=[flags]
        )
        worker.start()

        def run(numbers: range) -> list[int]:
            results = [task.delay(number) for number in numbers]
            return [result.get() for result in results]

        try:
            yield run
        finally:
            worker.terminate()
            worker.join()


@contextmanager
def on_dask() -> Iterator[Run]:
    from distributed import Client, LocalCluster  # type: ignore[import-not-found, unused-ignore]

    # Without these addresses, it finds its own by connecting to a public one.
    cluster = LocalCluster(
        n_workers=CORES,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
    )
    with cluster, Client(cluster) as client:
        # A pure call might be answered from an earlier one.
        yield lambda numbers: client.gather(
            [client.submit(same, n, pure=False) for n in numbers]
        )


SYSTEMS: dict[str, Callable[[], AbstractContextManager[Run]]] = {
    "Plimsoll": lambda: on_executor(plimsoll_executor()()),
    "Ray": on_ray,
    "Celery": on_celery,
    "Dask": on_dask,
    "ProcessPoolExecutor": lambda: on_executor(ProcessPoolExecutor(CORES)),
}


def seconds_for(run: Run, numbers: range) -> float:
    began = time.perf_counter()
    results = run(numbers)
    seconds = time.perf_counter() - began
    assert results == list(numbers), "wrong results"
    return seconds


def time_submits(system: str, warm_up: int, calls: int, at_once: int) -> list[float]:
    with SYSTEMS[system]() as run:
        seconds_for(run, range(warm_up))
        return [
            seconds_for(run, range(n, n + at_once)) for n in range(0, calls, at_once)
        ]


def time_maps(calls: int, steps: int, chunksize: int | None = None) -> list[float]:
    make = partial(ProcessPoolExecutor, CORES) if chunksize else plimsoll_executor()
    options = {"chunksize": chunksize} if chunksize else {}
    work = partial(churn, steps)
    # The generator is affine, so two of its results give all the others.
    offset, slope = work(0), work(1) - work(0)
    expected = [(slope * number + offset) & MASK for number in range(calls)]
    times = []
    began = time.perf_counter()
    with make() as executor:
        for _ in ("cold", "warm"):
            results = list(executor.map(work, range(calls), **options))
            times.append(time.perf_counter() - began)
            assert results == expected, "wrong results"
            began = time.perf_counter()
    return times


def time_step() -> list[float]:
    steps = 100_000
    tries = timeit.repeat(
        partial(churn, steps, 1), timer=time.process_time, repeat=51, number=1
    )
    return [seconds / steps for seconds in tries]


def main(arguments: list[str]) -> list[float]:
    match arguments:
        case ["submit", system, warm_up, calls]:
            return time_submits(system, int(warm_up), int(calls), at_once=int(calls))
        case ["latency", system, warm_up, calls]:
            return time_submits(system, int(warm_up), int(calls), at_once=1)
        case ["map", *numbers]:
            return time_maps(*map(int, numbers))
        case ["step"]:
            return time_step()
    sys.exit(__doc__)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1:])))
