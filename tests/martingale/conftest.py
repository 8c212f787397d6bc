from dataclasses import replace

import numpy as np
import pytest

from martdsl.backend import load_backend
from martdsl.codegen.driver import analyse, build
from martdsl.methods.martingale.model import Model
from martdsl.methods.martingale.network import Size
from martdsl.methods.martingale.region import find_region
from martdsl.methods.martingale.survey import survey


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
    """The model that the solver would design for a problem, its region, and weights that are all in use."""

    def make(text, form="direct", **changes):
        program, rng = program_of(text), np.random.default_rng(0)
        region = find_region(program, form != "direct", rng)
        model = Model(program, replace(survey(program, region, form, rng), **changes), Size(5, 2))
        return model, region, 0.2 * rng.standard_normal(model.host.network.ends[-1])

    return make


@pytest.fixture
def check():
    def holds(solution, truths):
        assert solution.status == "converged"
        for name, truth in truths.items():
            found = solution.results[name]
            assert np.all(np.abs(found.value - truth) <= 2.5 * found.error), (name, found, truth)

    return holds
