from plimsoll import Capacity, Node

from snakemake_executor_plugin_plimsoll._needs import Declaration


def node(cpus, memory, *, state="ready", labels=None, gpus=0, reserved=()):
    return Node(
        name="n",
        state=state,
        version="",
        labels=labels or {},
        jobs=0,
        cpus=Capacity(total=cpus, used=0),
        memory=Capacity(total=memory, used=0),
        disk=Capacity(total=0, used=0),
        resources={"gpu": Capacity(total=gpus, used=0)} if gpus else {},
        reserved=reserved,
    )


def needs(nodes, is_learned=False, **declared):
    return Declaration(kind="k", **declared).needs(nodes, is_learned)


def test_memory_counts_until_the_kind_is_learned_unless_it_is_obeyed():
    nodes = [node(8, 100)]
    assert needs(nodes, memory=50) == (0, 50)
    assert needs(nodes, True, memory=50, threads=4) == (4, 0)
    assert needs(nodes, True, memory=50, obey_memory=True) == (0, 50)


def test_one_node_has_all_that_a_job_needs():
    nodes = [node(64, 10), node(4, 100)]
    assert needs(nodes, threads=99, memory=999) == (4, 100)
    assert needs(nodes, threads=99, memory=10) == (64, 10)
    assert needs(nodes, True, threads=99, memory=999) == (64, 0)


def test_memory_that_is_obeyed_is_never_cut_down():
    assert needs([node(4, 100)], memory=999, obey_memory=True) == (0, 999)


def test_only_nodes_that_would_take_the_job_count():
    nodes = [
        node(2, 1, labels={"site": "a"}),
        node(4, 1),
        node(8, 1, gpus=1, reserved=("gpu",)),
        node(16, 1, state="draining"),
    ]
    assert needs(nodes, threads=99).cpus == 4
    assert needs(nodes, threads=99, requires={"site": "a"}).cpus == 2
    assert needs(nodes, threads=99, resources={"gpu": 1}).cpus == 8
    assert needs([], threads=99).cpus == 99
