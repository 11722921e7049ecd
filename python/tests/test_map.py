import concurrent.futures
import itertools
import os
import sqlite3
import threading
import time
import uuid

import pytest
from harness import unfinished, until

import plimsoll


@pytest.fixture
def counted(client):
    """An Executor, and a way to count its jobs."""
    kind = uuid.uuid4().hex
    with plimsoll.Executor(kind=kind) as pool:
        yield pool, lambda: len(list(client.jobs(kind=kind)))


def test_many_quick_calls_share_few_jobs_and_keep_their_order(counted):
    pool, jobs = counted
    assert list(pool.map(lambda a, b: a - b, range(100_000), itertools.repeat(1))) == list(
        range(-1, 99_999)
    )
    assert jobs() < 1000


def test_chunksize_is_obeyed(counted):
    pool, jobs = counted
    assert list(pool.map(abs, iter(range(95)), chunksize=10)) == list(range(95))
    assert until(lambda: jobs() >= 10) and jobs() == 10
    with pytest.raises(ValueError, match="chunksize"):
        pool.map(abs, [1], chunksize=0)


def test_nothing_gives_nothing(pool):
    assert list(pool.map(abs, [])) == list(pool.map(abs, iter([]))) == list(pool.map(abs)) == []


def test_an_endless_input_is_read_only_so_far_ahead(pool, client):
    source = itertools.count()
    results = pool.map(abs, source)
    assert list(itertools.islice(results, 50_000)) == list(range(50_000))
    results.close()
    assert next(source) < 2_000_000

    source = itertools.count()
    assert next(pool.map(abs, source, chunksize=1, buffersize=3)) == 0
    assert next(source) <= 4


def test_the_input_is_read_in_the_callers_thread(pool):
    query = "with recursive n(i) as (select 1 union select i + 1 from n limit 5000) select i from n"
    database = sqlite3.connect(":memory:")
    assert sum(pool.map(sum, database.execute(query))) == sum(range(5001))
    database.close()


def test_a_list_is_mapped_as_it_was_and_without_being_read(pool, tmp_path):
    folders = [tmp_path / str(n) for n in range(300)]
    results = pool.map(os.mkdir, folders)
    folders.clear()
    until(lambda: len(os.listdir(tmp_path)) == 300)
    assert len(list(results)) == 300


def test_results_can_be_read_after_the_block(cluster):
    with plimsoll.Executor() as pool:
        unread = pool.map(abs, (-n for n in range(3000)))
        begun, endless = pool.map(abs, range(3000)), pool.map(abs, itertools.count())
        assert next(begun) == next(endless) == 0
    assert list(unread) == [0, *begun] == list(range(3000))
    with pytest.raises(RuntimeError, match="shut down before"):
        list(endless)


def failing_input():
    yield from range(4321)
    raise LookupError


@pytest.mark.parametrize(
    ("function", "source", "kind"),
    [
        (lambda n: n if n != 4321 else 1 / 0, lambda: range(9000), ZeroDivisionError),
        (lambda n: n if n != 4321 else threading.Lock(), lambda: range(9000), Exception),
        (lambda n: n, lambda: [*range(4321), threading.Lock(), 1], TypeError),
        (lambda n: n, failing_input, LookupError),
        (lambda n: n if n != 4321 else os._exit(1), lambda: range(4400), plimsoll.JobError),
    ],
)
def test_an_error_comes_at_its_own_position(pool, function, source, kind):
    results = pool.map(function, source())
    assert list(itertools.islice(results, 4321)) == list(range(4321))
    with pytest.raises(kind):
        next(results)


def test_a_chunk_that_turns_out_slow_hands_back_its_other_calls(pool):
    def job_of(n, marker):
        if n == 2990:
            time.sleep(1)
        # The calls of one job share their copy of it.
        return marker.setdefault("job", os.urandom(8))

    jobs = list(pool.map(job_of, range(3000), [{}] * 3000))
    assert len(jobs) == 3000 and len(set(jobs)) < 1000
    assert jobs[2990] != jobs[2991]


def test_a_timeout_or_dropping_the_results_cancels_the_rest(pool, client):
    with pytest.raises(concurrent.futures.TimeoutError):
        list(pool.map(time.sleep, [600] * 3, timeout=0.1))
    results = pool.map(time.sleep, [0, 600, 600])
    next(results)
    del results
    pool.shutdown()
    assert unfinished(client) == []


def test_progress_is_told_or_shown(pool, capsys):
    told = []
    list(pool.map(abs, range(5000), progress=lambda *counts: told.append(counts)))
    assert told == sorted(told) and told[-1] == (5000, 5000)
    list(pool.map(abs, range(5000), progress=True))
    assert "builtins.abs: 5,000 of 5,000 in " in capsys.readouterr().err


def test_each_result_is_as_its_call_returned_it_even_if_the_next_changes_it(pool):
    class Point:
        def __init__(self, x):
            self.x = x

        def double(self):
            return 2 * self.x

    def reuse(n, point=Point(0)):  # noqa: B008
        point.x = n
        return n, point

    made_there = {}

    def make_own_class(n):
        return made_there.setdefault("class", type("Own", (Point,), {"k": 3}))(n)

    for chunksize in (None, 100):
        results = list(pool.map(reuse, range(1000), chunksize=chunksize))
        assert all(type(point) is Point and point.x == n for n, point in results)
        results = pool.map(make_own_class, range(1000), chunksize=chunksize)
        assert [it.double() + it.k for it in results] == [2 * n + 3 for n in range(1000)]
