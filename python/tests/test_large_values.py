import hashlib
import itertools
import os
import random

import numpy as np
import pytest

import plimsoll

MIB = 1 << 20


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize("size", [60_000, 70_000, 300_000, 5 * MIB])
def test_large_values_travel_both_ways_and_leave_no_file(cluster, size):
    before = cluster.stored_files()
    with plimsoll.Executor() as pool:
        assert pool.submit(lambda data: data[::-1], noise(size)).result() == noise(size)[::-1]
    assert cluster.stored_files() == before


def test_a_large_result_may_follow_small_ones(pool):
    for size in [1, 1, 100_000, 1, 3 * MIB, 3 * MIB]:
        assert pool.submit(noise, size).result() == noise(size)


def test_an_argument_that_many_calls_share_is_stored_once(cluster, pool):
    before = cluster.stored_files()
    table, array = list(range(100_000)), np.arange(200_000)

    def look_up(n, table, nested):
        return table[n] + int(nested["array"][n])

    futures = [pool.submit(look_up, n, table, nested={"array": array, "n": n}) for n in range(20)]
    mapped = pool.map(look_up, range(500), itertools.repeat(table), [{"array": array}] * 500)
    assert [future.result() for future in futures] == list(range(0, 40, 2))
    assert list(mapped) == list(range(0, 1000, 2))
    assert sum(".C." in name for name in cluster.stored_files().keys() - before.keys()) == 2


def test_an_array_is_sent_as_it_is_now_and_each_call_has_its_own_copy(pool):
    def add_one(array):
        array += 1
        return int(array.max())

    array = np.zeros((400, 400), order="F")
    assert [pool.submit(add_one, array).result() for _ in range(3)] == [1, 1, 1]
    array[5, 7] = 10
    assert pool.submit(add_one, array).result() == 11


def test_more_large_arrays_than_a_job_may_have_inputs(pool):
    arrays = [np.full(9000, n) for n in range(300)]
    assert pool.submit(lambda all: [int(a[0]) for a in all], arrays).result() == list(range(300))


def test_an_argument_that_the_store_has_dropped_is_stored_again(cluster, pool):
    before, data = cluster.stored_files(), noise(MIB)
    assert pool.submit(len, data).result() == MIB
    cluster.purge(cluster.stored_files().keys() - before.keys())
    assert pool.submit(len, data).result() == MIB


def test_small_limits_are_no_limit_on_the_work(own_cluster):
    cluster = own_cluster("max_payload: 131072")
    cluster.services("--files-size=16MiB", "--max-file-size=3MiB", "--max-log-size=1MiB")
    cluster.node("n1")
    with plimsoll.Executor(server=cluster.url) as pool:
        # Together, more than the store holds.
        sizes = range(MIB, MIB + 24)
        digests = pool.map(lambda data: hashlib.sha256(data).digest(), map(noise, sizes))
        assert list(digests) == [hashlib.sha256(noise(size)).digest() for size in sizes]
        # The last is more than a job's stdout may be.
        for size in [7000, 20_000, 1, 2 * MIB]:
            assert pool.submit(noise, size).result() == noise(size)
        assert "--max-file-size" in str(pool.submit(len, os.urandom(4 * MIB)).exception())
        assert "--max-file-size" in str(pool.submit(os.urandom, 4 * MIB).exception())

    with plimsoll.Client(cluster.url) as client, plimsoll.Executor(server=cluster.url) as pool:
        # Someone else leaves room for only two arguments at a time.
        cluster.purge(cluster.stored_files())
        for _ in range(13):
            client.upload(bytes(MIB))
        assert [f.result() for f in [pool.submit(len, noise(size)) for size in sizes]] == [*sizes]
        with pytest.raises(plimsoll.UnavailableError, match="is full"):
            pool.submit(len, noise(3 * MIB - 100)).result()
