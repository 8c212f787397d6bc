import numpy as np
import pytest

import martdsl
from martdsl.backend import load_backend
from martdsl.codegen.driver import analyse, build
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.planner import plan
from martdsl.methods.martingale.samplers.region import domain_of, find_region
from martdsl.methods.martingale.training.loop import Training
from martdsl.methods.martingale.training.sizing import Size, resized
from martdsl.methods.martingale.training.standing import standings


@pytest.fixture(autouse=True)
def quiet_overflow():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def program_of():
    backend = load_backend("torch")
    with backend.active():
        yield lambda text: build(analyse(text), backend)


@pytest.fixture
def untrained(program_of):
    """The model that the solver would plan for a problem, its region, and weights that are all in use."""

    def make(text, special_cases=True):
        program, rng = program_of(text), np.random.default_rng(0)
        region = find_region(program, domain_of(program, rng, special_cases), rng, special_cases)
        problem, ansatz, used = plan(program, region, rng, special_cases)
        model = resized(Model(program, problem, ansatz, special_cases=tuple(used)), Size(5, 2))
        return model, region, 0.2 * rng.standard_normal(model.host.ends[-1])

    return make


@pytest.fixture
def check():
    def holds(solution, truths):
        assert solution.status == "converged"
        for name, truth in truths.items():
            found = solution.results[name]
            assert np.all(np.abs(found.value - truth) <= 2.5 * found.error), (name, found, truth)

    return holds


@pytest.fixture
def solved(monkeypatch):
    """Trains for so many rounds, and checks once."""

    def solve(text, rounds=2, tol=1e-3):
        def run(training):
            for _ in range(rounds):
                training._round()
            return next(standings(training.sampler, training.theta, tol)).outcome()

        monkeypatch.setattr(Training, "run", run)
        return martdsl.loads(text).solve("torch", method="martingale", tol=tol)

    return solve
