import os
import shutil
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from harness import printed_by, python

import plimsoll
from plimsoll._archive import archive
from plimsoll._store import content_name


def test_a_scripts_own_module_works_and_an_edit_to_it_counts(cluster, tmp_path):
    script = """
        import plimsoll, mine
        with plimsoll.Executor() as pool:
            print(*set(pool.map(mine.version, range(50))))
    """
    for version in ("1", "22"):
        (tmp_path / "mine.py").write_text(f"def version(_): return {version}")
        assert printed_by(python(tmp_path, script)) == f"{version}\n"


def test_what_a_function_did_to_its_worker_does_not_reach_the_next_executor(cluster, tmp_path):
    own = {"cwd": tmp_path, "env": {"ONLY_FOR": "this test"}}
    for harm in (lambda: os.chdir("/"), lambda: sys.stdout.close()):
        with plimsoll.Executor(**own) as pool:
            pool.submit(harm).result()
        with plimsoll.Executor(**own) as pool:
            assert pool.submit(lambda: print() or os.getcwd()).result() == str(tmp_path)


def test_an_edit_counts_from_the_next_call_of_an_executor_that_was_idle(cluster, tmp_path):
    (tmp_path / "mine.py").write_text("def version(_): return 1")
    script = """
        import pathlib, plimsoll, mine
        with plimsoll.Executor() as pool:
            print(*set(pool.map(mine.version, range(50))))
            pathlib.Path(mine.__file__).write_text("def version(_): return 22")
            print(*set(pool.map(mine.version, range(50))))
    """
    assert printed_by(python(tmp_path, script)) == "1\n22\n"


def test_each_executor_has_a_folder_of_its_own_with_the_whole_bundle(cluster, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("original")

    def look_and_meddle():
        found = {str(path): path.read_text() for path in Path().rglob("*.txt")}
        Path("left.txt").write_text("left")
        Path("new").write_text("edited")
        os.replace("new", "data/a.txt")
        os.chdir("data")
        return found

    for _ in range(2):
        with plimsoll.Executor(bundle=tmp_path) as pool:
            assert pool.submit(look_and_meddle).result() == {"data/a.txt": "original"}
            assert pool.submit(os.path.isdir, "data").result()


def test_a_function_finds_the_programs_of_its_environment(cluster, tmp_path):
    (tmp_path / "venv.py").write_text("raise SystemExit('a module of the same name')")
    with plimsoll.Executor(bundle=tmp_path, requirements=[]) as pool:
        assert pool.submit(shutil.which, "pip").result().endswith("/.plimsoll-venv/bin/pip")


def test_requirements_that_name_a_file_which_would_stay_behind_are_refused(tmp_path):
    (tmp_path / "all.txt").write_bytes(b"six\r\n-r base.txt\r\n")
    with pytest.raises(ValueError, match=r"names another file, in '-r base\.txt'"):
        plimsoll.Executor(requirements=tmp_path / "all.txt")


def test_an_interpreter_without_this_package_will_do(cluster, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with plimsoll.Executor(python=tmp_path / "bare/bin/python", cwd=tmp_path) as pool:
        found = pool.submit(lambda: (sys.prefix, os.getcwd())).result()
    assert found == (str(tmp_path / "bare"), str(tmp_path))


def test_a_missing_interpreter_says_what_to_do(cluster):
    with plimsoll.Executor(python="/absent/python") as pool:
        error = pool.submit(int).exception()
    assert error.job.reason == "cannot_start"
    assert "/absent/python" in str(error) and "Executor(requirements=" in str(error)


@pytest.mark.parametrize("keywords", [{}, {"requirements": []}])
def test_another_python_says_what_to_do(cluster, monkeypatch, keywords):
    monkeypatch.setattr("plimsoll._worker.python_version", lambda: "cpython-3.99")
    with plimsoll.Executor(**keywords) as pool:
        error = pool.submit(int).exception()
    assert "cpython-3.99" in str(error) and "Executor(python=" in str(error)


def wheel(folder):
    """A package that no interpreter has, in a folder that pip can search."""
    folder.mkdir()
    with zipfile.ZipFile(folder / "tally-1.0-py3-none-any.whl", "w") as file:
        file.writestr("tally.py", "def double(n): return 2 * n")
        info = "tally-1.0.dist-info"
        file.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tally\nVersion: 1.0\n")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{info}/RECORD", "")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}


def test_own_code_and_requirements_reach_a_node_that_has_neither(cluster, tmp_path):
    env, project = wheel(tmp_path / "index"), tmp_path / "project"
    project.mkdir()
    (project / "requirements.txt").write_text("tally==1.0\n")
    (project / "factor.txt").write_text("3")
    (project / "mine.py").write_text(
        "import plimsoll, sys\n"
        "def work(n):\n"
        "    import tally\n"
        "    return tally.double(n) * int(open('factor.txt').read()), sys.prefix\n"
    )
    script = f"""
        import os, sys, mine, plimsoll
        setup = "python -c 'import tally' && echo ran >> {tmp_path}/setups"
        with plimsoll.Executor(
            bundle=".", requirements="requirements.txt", setup=setup, env={env}
        ) as pool:
            os.remove("mine.py")
            results = [f.result() for f in [pool.submit(mine.work, n) for n in range(500)]]
        assert [value for value, _ in results] == list(range(0, 3000, 6))
        assert sys.prefix not in [prefix for _, prefix in results]
    """
    printed_by(python(project, script))
    assert (tmp_path / "setups").read_text() == "ran\n"


def test_a_requirement_that_cannot_be_had_shows_pips_words(cluster, tmp_path):
    with plimsoll.Executor(requirements=["tally==2"], env=wheel(tmp_path / "index")) as pool:
        assert "No matching distribution found for tally==2" in str(pool.submit(int).exception())
    with pytest.raises(ValueError, match=r"write \['scipy'\]"):
        plimsoll.Executor(requirements="scipy")


def test_a_bundle_is_stored_once_and_again_if_it_is_gone(cluster, tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(1000))
    before = cluster.stored_files()
    with plimsoll.Executor(bundle=tmp_path) as pool:
        stored = cluster.stored_files()
        plimsoll.Executor(bundle=tmp_path).shutdown()
        assert cluster.stored_files() == stored
        cluster.purge(stored.keys() - before.keys())
        assert pool.submit(os.path.getsize, "data").result() == 1000


def test_a_program_runs_from_a_bundle_after_its_setup(client, tmp_path):
    (tmp_path / "greet").write_text("#!/bin/sh\ncat built")
    (tmp_path / "greet").chmod(0o755)
    job = client.submit(["./greet"], bundle=tmp_path, setup="echo hello > built")
    assert job.result().stdout == "hello\n"
    with pytest.raises(ValueError, match="must be a folder"):
        client.submit(["true"], bundle=tmp_path / "greet")


def test_an_archive_has_only_what_matters_and_depends_on_nothing_else(tmp_path):
    folder = tmp_path / "a"
    for name in ["src/m.py", "src/__pycache__/m.pyc", ".git/HEAD", "v/pyvenv.cfg", "../out/far"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "inside").symlink_to(folder / "src/m.py")
    (folder / "outside").symlink_to("../out")
    with archive(folder) as file:
        name = content_name(file)
        file.seek(0)
        with tarfile.open(fileobj=file) as tar:
            entries = {entry.name: entry.linkname for entry in tar}
    plain = dict.fromkeys(["outside", "outside/far", "src", "src/m.py"], "")
    assert entries == plain | {"inside": "src/m.py"}

    os.utime(folder / "src/m.py", (0, 0))
    (folder / "src/m.py").chmod(0o600)
    with archive(folder) as file:
        assert content_name(file) == name
    (folder / "up").symlink_to("..")
    with pytest.raises(ValueError, match="a folder that contains it"):
        archive(folder)
