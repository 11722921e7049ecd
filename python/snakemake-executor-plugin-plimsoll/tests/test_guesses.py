from snakemake_executor_plugin_plimsoll._guesses import Guesses


def holding(*jobs, memory=40):
    guesses = Guesses()
    for job in jobs:
        guesses.hold(job, job[0], memory)
    return guesses


def test_a_large_cluster_gets_every_job_at_once():
    assert holding("a1", "a2", "b1").release(120) == ["a1", "b1", "a2"]


def test_a_small_one_gets_one_of_each_kind_first_and_the_rest_once_it_is_learned():
    guesses = holding("a1", "a2", "a3", "b1", "b2", "c1")
    assert guesses.release(100) == ["a1", "b1"]
    assert guesses.release(100) == []
    guesses.ended("a1")
    assert guesses.learned("a") == ["a2", "a3"]
    assert guesses.release(100) == ["c1"]


def test_the_next_takes_the_place_of_one_that_failed():
    guesses = holding("a1", "a2")
    assert guesses.release(0) == ["a1"]
    guesses.ended("a1")
    assert guesses.release(0) == ["a2"]


def test_many_jobs_of_one_kind_do_not_keep_another_out():
    guesses = holding("a1", "a2", "a3")
    assert guesses.release(100) == ["a1", "a2"]
    guesses.hold("b1", "b", 40)
    assert guesses.release(100) == ["b1"]


def test_kinds_go_by_priority_and_then_by_how_many_jobs_wait():
    guesses = holding("a1", "b1", "b2")
    guesses.hold("c1", "c", 40, priority=1)
    assert guesses.release(120) == ["c1", "b1", "a1"]
