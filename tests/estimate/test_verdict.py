import subprocess
import sys

import numpy as np
import pytest

from martdsl.estimate import Limit, Zero, from_terms, judge, sign_change, unseen_chance
from martdsl.results import Estimate


def sampled(value, error):
    return from_terms(value, {"sampling": error})


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
def test_the_tolerance_is_relative_to_the_value(scale):
    assert judge({"k": sampled(scale, 0.9e-3 * scale)}, 1e-3).status == "converged"
    assert judge({"k": sampled(scale, 1.1e-3 * scale)}, 1e-3).status == "unconverged"


def test_a_vector_is_held_to_its_largest_entry():
    assert judge({"v": sampled(np.array([0.0, -2.0]), np.array([1.5e-3, 1e-3]))}, 1e-3).excess == pytest.approx(0.75)


@pytest.mark.parametrize(("value", "error"), [(6e-5, 0.028), (0.0, 3e-13)])
def test_being_small_is_not_being_zero(value, error):
    verdict = judge({"k": sampled(value, error)}, 1e-3)
    assert verdict.status == "unconverged"
    assert verdict.results["k"].error == error


def test_a_zero_with_evidence_converges_and_says_so():
    verdict = judge({"m": sampled(1e-6, 1e-5)}, 1e-3, zeros={"m": Zero("symmetry", 2.0)})
    assert verdict.status == "converged"
    assert verdict.warnings() == ("m is taken for zero by symmetry, so its tolerance is relative to 2.",)


def test_evidence_does_not_excuse_a_value_that_is_seen_not_to_be_zero():
    assert judge({"m": sampled(1e-4, 1e-5)}, 1e-3, zeros={"m": Zero("symmetry", 2.0)}).status == "unconverged"


def test_a_sign_change_needs_both_signs_in_earnest():
    assert sign_change([-1.0, 3.0, np.nan]) == Zero("sign change", 2.0)
    assert sign_change([1.0, 0.5, -1e-9]) is None
    assert sign_change([0.0, 0.0]) is None


def test_a_report_may_have_its_own_tolerance():
    results = {"a": sampled(1.0, 0.04), "b": sampled(1.0, 5e-4)}
    assert judge(results, 1e-3, within={"a": 5e-2, "b": None}).converged
    assert judge(results, 1e-3, within={"a": 5e-2, "b": 1e-4}).worst == "b"
    assert judge(results, 1e-3, extras=["a"]).converged


@pytest.mark.parametrize("solution_error", [0.9, 368533.0, np.inf, np.nan])
def test_a_function_that_is_wrong_by_its_own_size_gives_no_bar(solution_error):
    verdict = judge({"p": sampled(1.0, 1e-9)}, 1e-3, solution_error=solution_error)
    assert verdict.status == "unconverged"
    assert verdict.results["p"].error is None
    assert "the solution" in verdict.warnings()[0]


def test_a_value_that_ran_away_is_withheld():
    for verdict in (
        judge({"E": sampled(-1651.0, 1.0)}, 1e-3, run_away=["E"]),
        judge({"E": sampled(-1651.0, 1.0)}, 1e-3, solution_error=1e5),
    ):
        assert verdict.status == "unconverged"
        assert np.isnan(verdict.results["E"].value)
        assert "ran away" in verdict.warnings()[-1]


def test_the_function_is_judged_if_nothing_else_is():
    assert judge({}, 1e-3, solution_error=2e-3).excess == pytest.approx(2)
    assert judge({"a": sampled(1.0, 1e-4)}, 1e-3, solution_error=2e-3).converged
    assert not judge({"a": sampled(1.0, 1e-4)}, 1e-3, solution_error=2e-3, solution_tol=1e-3).converged


def test_the_warning_names_the_largest_term_and_advises_time_only_if_it_helps():
    (warning,) = judge({"a": from_terms(1.0, {"sampling": 0.01, "time step": 0.02})}, 1e-3).warnings()
    assert "30 times" in warning
    assert "time step" in warning
    assert "--max-time" in warning
    (warning,) = judge({"a": from_terms(1.0, {"sampling": 0.01, "rounding": 0.02})}, 1e-3).warnings()
    assert "--max-time" not in warning
    (warning,) = judge({"a": sampled(1.0, 0.1)}, 1e-3).warnings(Limit("it stalled", "smooth the kink"))
    assert "--max-time" not in warning


def test_a_term_without_a_bound_leaves_no_bar_and_is_named():
    verdict = judge({"a": from_terms(1.0, {"sampling": 0.01, "truncation": np.nan})}, 1e-3)
    assert verdict.results["a"].error is None
    assert "has no bound" in verdict.warnings()[0]
    assert "beyond the region" in verdict.warnings()[0]


def test_data_are_exact_and_a_value_that_is_no_number_fails():
    assert judge({"a": Estimate(0.0, 0.0)}, 1e-3).converged
    failed = judge({"a": sampled(np.nan, 0.0)}, 1e-3)
    assert failed.status == "failed"
    assert "--max-time" not in failed.warnings()[0]


def test_an_event_that_was_never_seen_has_the_rule_of_three():
    assert unseen_chance(1e4) == pytest.approx(3e-4, rel=0.01)


def test_the_verdict_is_light():
    code = "import sys, martdsl.estimate; sys.exit(bool({'scipy.stats', 'jax', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
