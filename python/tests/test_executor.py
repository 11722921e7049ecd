import asyncio
import concurrent.futures
import ctypes
import functools
import gc
import linecache
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback

import pytest
from harness import printed_by, python, unfinished, until, until_running

import plimsoll


def test_a_call_is_a_job_whose_result_is_the_futures(pool, client):
    future = pool.submit(lambda a, *, fn: (a + fn, os.environ["PLIMSOLL_NODE"]), 1, fn=2)
    assert future.result() == (3, "n1")
    assert isinstance(pool, concurrent.futures.Executor)
    assert client.get(future).state == "succeeded"


def test_futures_work_with_wait_and_as_completed(pool):
    futures = {pool.submit(pow, n, 2): n for n in range(1500)}
    assert all(f.result() == futures[f] ** 2 for f in concurrent.futures.as_completed(futures))
    slow, quick = pool.submit(time.sleep, 600), pool.submit(int)
    first = concurrent.futures.wait([slow, quick], return_when="FIRST_COMPLETED")
    assert first == ({quick}, {slow})
    slow.cancel()
    assert concurrent.futures.wait([slow]).done == {slow}


def test_asyncio_runs_calls_in_it_and_cancels_them(pool, client):
    async def main():
        run = functools.partial(asyncio.get_running_loop().run_in_executor, pool)
        done, _ = await asyncio.wait([run(abs, -n) for n in range(5)])
        assert {future.result() for future in done} == set(range(5))
        soonest = asyncio.as_completed([run(str, n) for n in range(3)])
        assert sorted([await result for result in soonest]) == ["0", "1", "2"]
        endless = pool.submit(time.sleep, 600)
        until_running(client, endless)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(endless), 0.01)
        return endless

    assert client.wait(asyncio.run(main())).state == "cancelled"


def test_a_function_runs_as_it_is_when_it_is_submitted(cluster, tmp_path):
    script = """
        import plimsoll

        class Scale:
            factor = 1
            def of(self, n):
                return n * self.factor + offset

        def scaled(n):
            return Scale().of(n)

        with plimsoll.Executor() as pool:
            for offset, Scale.factor in [(0, 2), (1, 2), (1, 3), (1, 2)] * 3:
                assert pool.submit(scaled, 10).result() == scaled(10)
            # An instance that comes back leaves the caller's class as it was.
            made = pool.submit(Scale).result()
            offset = 100
            print(type(made) is Scale, made.of(1))
    """
    assert printed_by(python(tmp_path, script)) == "True 102\n"


def test_any_change_to_what_a_function_uses_counts(cluster, tmp_path):
    script = """
        import math, plimsoll

        def helper(): return 0
        def outer():
            cell = 1
            def work(default=1, *, keyword=1):
                inner = (lambda: number)()
                return repr((cell, default, keyword, inner, helper(), pair, math.pi))
            return work

        work, number, pair = outer(), 1, (1, 2)
        changes = '''
            number = 1.0
            number = True
            work.__closure__[0].cell_contents = 2
            work.__defaults__ = (2,)
            work.__kwdefaults__["keyword"] = 2
            helper.__code__ = (lambda: number).__code__
            helper = lambda: helper.mark if vars(helper) else 5
            helper.mark = 6
            helper = int
            pair = (1, [])
            pair[1].append(3)
        '''
        with plimsoll.Executor() as pool:
            for change in changes.splitlines():
                exec(change.strip())
                for _ in range(2):
                    assert pool.submit(work).result() == work(), change
        print(work())
    """
    assert printed_by(python(tmp_path, script)).startswith("(2, 2, 2, True, 0, (1, [3]), 3.14")


def test_a_scripts_cached_function_travels_too(cluster, tmp_path):
    script = """
        import functools, plimsoll

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        print(plimsoll.Executor().submit(fibonacci, 90).result())
    """
    assert printed_by(python(tmp_path, script)) == "2880067194370816120\n"


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_worker_unpickles_a_function_once(pool, tmp_path, size):
    def loaded(path, _):
        with open(path, "a") as file:
            print(os.getpid(), file=file)
        return os.getpid

    class Model:
        def __call__(self):
            raise AssertionError("only what it unpickles to is called")

        def __reduce__(self):
            return loaded, (tmp_path / "loads", bytes(size))

    workers = {future.result() for future in [pool.submit(Model()) for _ in range(30)]}
    assert sorted(map(int, (tmp_path / "loads").read_text().split())) == sorted(workers)


def test_each_function_has_a_kind_that_is_the_same_in_the_next_run(cluster, tmp_path):
    script = """
        import functools, math, plimsoll

        def fit(a=0): pass
        class Model:
            def __call__(self, a): pass
            def predict(self, a): pass

        functions = [fit, functools.partial(fit), Model(), Model().predict, math.sqrt]
        functions += [lambda a: a + 1, lambda a: a * 2]
        with plimsoll.Executor() as pool, plimsoll.Client() as client:
            futures = [pool.submit(function, 1) for function in functions]
            print(*(future.exception() or client.get(future).kind for future in futures))
    """
    kinds = printed_by(python(tmp_path, script)).split()
    named = ["script.fit", "script.fit", "script.Model", "script.Model.predict", "math.sqrt"]
    assert kinds[:5] == named
    assert kinds[5].startswith("script.lambda-") and kinds[5] != kinds[6]
    assert printed_by(python(tmp_path, "\n\n" + script)).split() == kinds


def test_an_exception_comes_back_as_itself_with_its_traceback(pool, client):
    def divide(n):
        return 1 / n

    future = pool.submit(divide, 0)
    assert type(future.exception()) is ZeroDivisionError
    shown = "".join(traceback.format_exception(future.exception()))
    assert "return 1 / n" in shown and f"in job {future.id} on n1" in shown
    assert client.get(future).state == "failed"


def test_a_traceback_shows_source_that_only_the_caller_has(pool, monkeypatch):
    source, cell = "def fail(): return 1 / 0\n", {}
    monkeypatch.setitem(linecache.cache, "<cell>", (len(source), None, [source], "<cell>"))
    exec(compile(source, "<cell>", "exec"), cell)  # noqa: S102
    assert source in str(pool.submit(cell["fail"]).exception().__cause__)


def test_an_exception_with_its_own_constructor_comes_back_too(pool):
    class Refused(Exception):
        def __init__(self, code, why):
            super().__init__(f"{code}: {why}")
            self.code = code

    def refuse():
        raise Refused(7, "no")

    error = pool.submit(refuse).exception()
    assert (type(error), str(error), error.code) == (Refused, "7: no", 7)


def raise_with_a_lock():
    raise ValueError(threading.Lock())


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (raise_with_a_lock, plimsoll.JobError, r"(?s)ValueError.*cannot be pickled"),
        (lambda: threading.Lock(), pickle.PicklingError, "result cannot be pickled.*lock"),
        (lambda: sys.exit(3), plimsoll.JobError, r"called sys.exit\(3\)"),
        (lambda: os._exit(4), plimsoll.JobError, "worker exited.* 4"),
        (lambda: ctypes.string_at(0), plimsoll.JobError, r"(?s)Segmentation fault.*string_at"),
        (lambda: __import__("absent"), ModuleNotFoundError, "'absent' on .* n1.*requirements="),
    ],
)
def test_a_call_that_ends_badly_says_how_and_the_next_one_runs(pool, function, kind, words):
    with pytest.raises(kind, match=words):
        pool.submit(function).result()
    assert pool.submit(int, "5").result() == 5


def test_what_a_function_prints_is_shown_and_kept(pool, client, capsys):
    future = pool.submit(lambda: print("hello") or os.system("echo there >&2") or "result")
    assert future.result() == "result"
    assert capsys.readouterr().err == "hello\nthere\n"
    assert b"".join(client.output(future, "stderr")) == b"hello\nthere\n"


def test_job_fields_are_keywords(client, tmp_path):
    def fail_once():
        if not os.path.exists("tried"):
            open("tried", "w").close()
            raise OSError
        return os.environ["COLOUR"]

    with plimsoll.Executor(retries=1, env={"COLOUR": "red"}, cwd=tmp_path, kind="k") as pool:
        future = pool.submit(fail_once)
        assert future.result() == "red"
        assert pool.submit(len, bytes(500_000)).result() == 500_000
    assert (client.get(future).attempts, client.get(future).kind) == (2, "k")
    with plimsoll.Executor(timeout=0.2) as pool, pytest.raises(plimsoll.JobError, match="timed o"):
        pool.submit(time.sleep, 600).result()


def test_a_function_finds_its_inputs_and_leaves_its_outputs(client, tmp_path):
    (tmp_path / "a").write_text("printf 1")
    (tmp_path / "a").chmod(0o755)
    inputs = {"a": tmp_path / "a", "b": b"2"}
    with plimsoll.Executor(inputs=inputs, outputs=["c"]) as pool:
        future = pool.submit(os.system, "./a | cat - b > c")
    assert future.result() == 0
    assert client.read(client.get(future).outputs["c"]) == b"12"


def test_mistakes_are_named(pool):
    with pytest.raises(TypeError, match="did you mean `retries`"):
        plimsoll.Executor(retrys=1)
    with pytest.raises(TypeError, match="the cluster decides"):
        plimsoll.Executor(max_workers=4)
    with pytest.raises(TypeError, match="must be a function"):
        pool.submit(5)
    with pytest.raises(TypeError, match="cannot pickle"):
        pool.submit(print, threading.Lock())
    with pytest.raises(TypeError, match=r"pass its result\(\)"):
        pool.submit(print, pool.submit(int))
    with pytest.raises(TypeError, match="Executor cannot be sent"):
        pool.submit(lambda: pool.submit(int))
    with plimsoll.Executor(cwd="/absent") as lost:
        assert "no folder /absent" in str(lost.submit(int).exception())
    with plimsoll.Executor(needs={"memory": "lots"}) as needy:
        assert "rejected" in str(needy.submit(int).exception())
        assert "lots" in str(needy.submit(int).exception())
    with pytest.raises(RuntimeError, match="after shutdown"):
        needy.submit(int)


def test_a_wait_for_a_node_that_is_missing_is_explained(cluster, caplog):
    pool = plimsoll.Executor(requires={"site": "moon"})
    pool.submit(int)
    assert "site" in until(lambda: caplog.text)
    pool.shutdown(cancel_futures=True)


def test_a_running_call_can_be_stopped(pool, client, tmp_path):
    def work():
        (tmp_path / "started").symlink_to(f"/proc/{os.getpid()}")
        time.sleep(600)

    future = pool.submit(work)
    until((tmp_path / "started").exists)
    assert future.cancel() and future.cancel() and future.cancelled()
    assert client.wait(future).state == "cancelled"
    until(lambda: not (tmp_path / "started").exists())


def test_shutdown_need_not_wait(client):
    pool = plimsoll.Executor()
    quick, endless = pool.submit(int), pool.submit(time.sleep, 600)
    pool.shutdown(wait=False)
    assert quick.result() == 0
    pool.shutdown(wait=False, cancel_futures=True)
    assert endless.cancelled()
    pool.shutdown()
    assert unfinished(client) == []


def test_leaving_the_block_waits(cluster):
    with plimsoll.Executor() as pool:
        futures = [pool.submit(time.sleep, 0.05) for _ in range(4)]
    assert [future.result(timeout=0) for future in futures] == [None] * 4


def test_leaving_by_an_exception_leaves_no_job_not_even_one_on_its_way(client):
    with pytest.raises(KeyError), plimsoll.Executor(needs={"cpus": 1}) as pool:
        futures = [pool.submit(time.sleep, 600) for _ in range(1500)]
        futures += [pool.submit(lambda _: time.sleep(600), os.urandom(1 << 20)) for _ in range(5)]
        raise KeyError
    assert all(future.cancelled() for future in futures)
    assert unfinished(client) == []


@pytest.mark.parametrize(
    "body",
    [
        "with plimsoll.Executor() as pool: list(pool.map(time.sleep, [600] * 3))",
        "with plimsoll.Executor() as pool: pool.submit(time.sleep, 600)",
        "pool = plimsoll.Executor(); pool.submit(time.sleep, 600).result()",
        "pool = plimsoll.Executor(); pool.submit(time.sleep, 600)",
    ],
)
def test_ctrl_c_leaves_no_job(client, tmp_path, body):
    source = f"""
        import os, plimsoll, signal, sys, threading, time

        def press_when_told():
            os.read(0, 1)
            while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "wait":
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press_when_told, daemon=True).start()
        {body}
    """
    script = python(tmp_path, source, stdin=subprocess.PIPE)
    until(lambda: list(client.jobs(state="running", kind="time.sleep")))
    assert "KeyboardInterrupt" in script.communicate("now")[1]
    assert unfinished(client) == []


def test_a_script_waits_for_its_calls_before_it_exits(cluster, tmp_path):
    script = f"""
        import os, plimsoll
        plimsoll.Executor().map(os.mkdir, [f"{tmp_path}/made-{{n}}" for n in range(200)])
    """
    printed_by(python(tmp_path, script))
    assert len(list(tmp_path.glob("made-*"))) == 200


def test_an_executor_that_is_dropped_finishes_its_calls_and_ends_its_thread(cluster):
    threads = set(threading.enumerate())
    future = plimsoll.Executor().submit(pow, 2, 3)
    gc.collect()
    assert future.result() == 8
    until(lambda: set(threading.enumerate()) <= threads)


def test_threads_may_share_it(pool):
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda n: pool.submit(abs, -n).result(), range(200))
        assert list(results) == list(range(200))
