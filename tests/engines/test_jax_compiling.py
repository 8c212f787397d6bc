"""The JAX backend compiles a structure once, whatever its numbers."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from martdsl_jax import cache, compiling

import martdsl
from martdsl.backend import compile_ahead, load_backend

SCREENED = """
param k = 1
domain x in [0, 1]
unknown u
equation -laplacian(u) + k*u = 1
boundary u = 0
report middle = u at x = 0.5
"""


@pytest.fixture
def compilations():
    """Grows by one name with each run of XLA on a function of ours."""
    names = []

    def note(event, seconds, fun_name=""):
        if event.endswith("backend_compile_duration") and "martdsl_step" in fun_name:
            names.append(fun_name)

    compiling._executables.clear()
    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def backend():
    found = load_backend("jax", "cpu")
    with found.active():
        yield found


def nested_loops(backend, scale, table):
    scale = float(scale)

    def inner(total, _):
        return total * backend.asarray(scale) + backend.asarray(table)

    def outer(total, _):
        return backend.scan(inner, total, np.arange(2)) + 2

    return backend.compile(lambda x: (backend.scan(outer, x, np.arange(2)), backend.asarray(scale / 2)))


def test_numbers_in_nested_loops_share_one_executable(backend, compilations):
    for scale in (0, 1, 2, 2.5):  # 2 also stands in the formula
        table = np.array([1.0, scale])
        expected = (np.ones(2) * scale**2 + table * scale + table + 2) * scale**2 + table * scale + table + 2
        found, half = nested_loops(backend, scale, table)(backend.asarray(np.ones(2)))
        np.testing.assert_allclose(found, expected)
        assert half == scale / 2
    assert len(compilations) == 1


def test_exponents_and_whole_numbers_are_never_confused(backend):
    x = np.array([2.0, 3.0, 5.0])
    for power, place in ((0.5, 0), (1.5, 0), (1.5, 1), (2, 1), (3, 1)):
        found = backend.compile(lambda x, power=power, place=place: x[place] ** power)(backend.asarray(x))
        assert found == pytest.approx(x[place] ** power)


def test_compiling_ahead_is_the_only_compilation(backend, compilations):
    run, x = nested_loops(backend, 3.0, np.ones(2)), backend.asarray(np.ones(2))
    compile_ahead(run, backend.asarray(np.zeros(2)))
    next(iter(compiling._executables.values())).result()
    assert len(compilations) == 1
    run(x)
    assert len(compilations) == 1


def test_the_oldest_executable_is_dropped(backend, compilations, monkeypatch):
    monkeypatch.setattr(compiling, "KEPT_EXECUTABLES", 2)
    for length, count in ((1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)):
        backend.compile(lambda x: x + 1)(backend.asarray(np.ones(length)))
        assert len(compilations) == count


@pytest.mark.slow
def test_a_sweep_compiles_once_and_changes_no_number(compilations):
    def middle(k, seed=0):
        return martdsl.loads(SCREENED, k=k).solve("jax", "cpu", method="martingale", seed=seed).results["middle"]

    alone = middle(2)
    count = len(compilations)
    assert count > 0
    for k, seed in ((1, 0), (3.5, 1)):
        found = middle(k, seed)
        assert abs(found.value - (1 - 1 / np.cosh(k**0.5 / 2)) / k) < 2 * found.error
    assert middle(2) == alone
    assert len(compilations) == count


SECOND_PROCESS = """
import sys, jax, numpy as np
from martdsl.backend import load_backend
from martdsl.codegen.driver import analyse, build

events, backend, k = [], load_backend("jax", "cpu"), int(sys.argv[2])
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
with backend.active():
    module = build(analyse(sys.argv[1], params={"k": k / 2}), backend).module
    step = backend.compile(lambda key: module.potential(backend.normal(key, (3, 1)), None, None))
    print(step(backend.key(k))[0], events.count("cache_misses"))
"""


def potential_and_misses(folder, k):
    environment = {**os.environ, "MARTDSL_CACHE_DIR": str(folder)}
    command = [sys.executable, "-W", "error", "-c", SECOND_PROCESS, SCREENED, str(k)]
    return [*map(float, subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split())]


@pytest.mark.slow
def test_a_second_process_compiles_nothing_for_another_parameter_and_seed(tmp_path):
    value, misses = potential_and_misses(tmp_path, 3)
    assert value == -1.5 and misses > 0
    assert potential_and_misses(tmp_path, 8) == [-4, 0]


@pytest.mark.slow
def test_a_cache_that_cannot_be_made_stops_nothing(tmp_path):
    (tmp_path / "a file").touch()
    assert potential_and_misses(tmp_path / "a file", 3)[0] == -1.5


def test_the_cache_loses_its_oldest_entries(tmp_path):
    for age in range(4):
        (path := tmp_path / f"{age}-cache").write_bytes(bytes(10))
        os.utime(path, (1000 - age,) * 2)
    cache.trim(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0-cache", "1-cache"]


def test_an_option_that_xla_has_dropped_is_left_out():
    assert compiling.accepted({"xla_no_such_option": 1, **compiling.QUICK_CPU}) == compiling.accepted(
        compiling.QUICK_CPU
    )


def test_without_jax_core_a_function_is_still_compiled(backend, monkeypatch):
    monkeypatch.delattr(jax.core, "eval_jaxpr")
    monkeypatch.setattr(compiling, "_can_pass_constants", compiling._can_pass_constants.__wrapped__)
    assert nested_loops(backend, 0, np.ones(2))(backend.asarray(np.ones(2)))[0].tolist() == [3, 3]
