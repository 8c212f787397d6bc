from textwrap import dedent

import numpy as np
import pytest

import martdsl


@pytest.fixture
def solves():
    """Elements must converge, with each known value inside its bar."""

    def check(text, tol=1e-4, **truths):
        solution = martdsl.loads(dedent(text)).solve(tol=tol, method="elements")
        assert solution.status == "converged", solution
        for name, truth in truths.items():
            found = solution.results[name]
            assert np.all(np.abs(found.value - np.asarray(truth)) <= found.error), (name, found, truth)
            if np.any(truth):
                assert np.max(found.error) <= 1.01 * tol * np.max(np.abs(truth)), (name, found)
        return solution

    return check
