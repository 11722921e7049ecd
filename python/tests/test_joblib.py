import os
import threading
import time

import joblib
import pytest
from harness import printed_by, python, unfinished
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC


def test_a_grid_search_gives_what_it_gives_here(client):
    data = load_digits(return_X_y=True)

    def search():
        grid = {"C": [0.1, 1], "gamma": [0.001, 0.01]}
        return GridSearchCV(SVC(), grid, cv=2).fit(*data).cv_results_["mean_test_score"].tolist()

    with joblib.parallel_config(backend="plimsoll"):
        scores = search()
    assert scores == search()
    assert next(client.jobs()).kind == "sklearn.model_selection._validation._fit_and_score"


def test_keywords_reach_the_executor_and_results_may_stream(cluster):
    with joblib.parallel_config(backend="plimsoll", env={"COLOUR": "red"}):
        assert joblib.effective_n_jobs(-1) >= 2
        calls = (joblib.delayed(lambda n: (n, os.getenv("COLOUR")))(n) for n in range(500))
        results = joblib.Parallel(return_as="generator")(calls)
        assert list(results) == [(n, "red") for n in range(500)]


def test_a_failure_is_raised_and_stops_the_other_calls(client):
    parallel = joblib.Parallel(backend="plimsoll", n_jobs=4)
    with pytest.raises(ValueError, match="non-negative"):
        parallel(joblib.delayed(time.sleep)(n) for n in [-1, 600, 600])
    assert unfinished(client) == []
    with pytest.raises(TypeError, match="cannot pickle"):
        parallel(joblib.delayed(str)(n) for n in [*range(100), threading.Lock()])


@pytest.mark.parametrize("imports", ["joblib, plimsoll", "plimsoll, joblib"])
def test_either_may_be_imported_first(tmp_path, imports):
    script = f"import {imports}; joblib.parallel_config(backend='plimsoll'); print('known')"
    assert printed_by(python(tmp_path, script)) == "known\n"


def test_importing_the_package_does_not_import_joblib(tmp_path):
    script = "import plimsoll, sys; print('joblib' in sys.modules)"
    assert printed_by(python(tmp_path, script)) == "False\n"
