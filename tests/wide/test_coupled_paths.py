"""The coupled paths, and the estimates that rest on them, against closed forms."""

import numpy as np
import pytest

import martdsl
from martdsl.backend import load_backend
from martdsl.codegen.driver import build
from martdsl.estimate.corrected import GROUPS, PointTally, Stencil
from martdsl.paths.coupled import HeunStepper, host_paths, pinned_noise, time_left
from martdsl.paths.linearised import ChartJet, ChartOperator, PathChart
from martdsl.paths.sobol import SobolEnds
from martdsl.paths.sums import Sums
from martdsl.problem.place import on_host

SPEED = np.array([[1.0], [0.0]])


def operator_of(text):
    program = build(martdsl.loads(text).source.model, load_backend("jax"))
    return ChartOperator(on_host(program), PathChart(np.zeros(1, bool), np.eye(1)), False)


def even(steps):
    left = time_left(steps, False)
    return 1 - left[1:] / left[:-1]


def test_the_step_is_of_second_order():
    operator = operator_of("""
        domain x in R
        time t in [0, 1]
        unknown u
        equation diff(u, t) + diff(u, x, 2)/2 - x*diff(u, x) + x^2 = 0
        terminal u = x^2""")
    stepper, errors = HeunStepper(operator, None, SPEED), []
    for steps in (16, 32):
        # The sum is quadratic in the noise, so this rule gives its mean exactly.
        noises = np.sqrt(steps) * np.concatenate([np.eye(steps), -np.eye(steps)])
        start = np.tile([1.0, 0.0], (2 * steps, 1))
        walks = host_paths(stepper, start, even(steps), lambda k, z=noises: z[:, k : k + 1], np.random.default_rng(0))
        errors.append(stepper.finish(None, walks[-1]).mean() - (1.25 + np.exp(-2) / 4))
    assert 3.3 < errors[0] / errors[1] < 4.7


def test_the_bridge_gives_the_mean_exit_time_with_long_steps():
    operator = operator_of("domain x in [-1, 1]\nunknown u\nequation diff(u, x, 2)/2 = -1\nboundary u = x")
    rng, count = np.random.default_rng(0), 6000
    stepper, start = HeunStepper(operator, None, SPEED), np.full((count, 1), 0.2)
    sums = host_paths(stepper, start, np.full(90, 0.1), lambda _: rng.standard_normal((count, 1)), rng)[-1].total
    assert abs(sums.mean() - (1 - 0.2**2 + 0.2)) < 3.5 * sums.std() / np.sqrt(count)


def test_pinned_noise_is_standard_and_reaches_its_end():
    rng = np.random.default_rng(0)
    end = rng.standard_normal((20_000, 1))
    first, second, both, rest = pinned_noise(np, end, np.array([0.2, 0.5]), rng.standard_normal((2, 20_000, 1)))
    np.testing.assert_allclose(np.cov(np.hstack([first, second, rest]).T), np.eye(3), atol=0.04)
    np.testing.assert_allclose(np.sqrt(0.6) * both + np.sqrt(0.4) * rest, end, atol=1e-12)


def test_shifted_sobol_points_find_a_rare_tail():
    points, weights = SobolEnds(8, np.eye(3), np.array([[5.0, 0, 0]]), 0).draw(1024)
    assert np.mean(weights * (points[:, 0] > 5)) == pytest.approx(2.8665e-7, rel=0.1)


class Planted:
    """The solution of the test below, with an error of 0.3 * (1 - t) * sin(x)."""

    meets_walls, meets_data = False, True

    def jet(self, weights, y):
        x, left = y[:, :1], 1 - y[:, 1:]
        value = x**2 / (2 + 2 * left) + np.log1p(left) / 2 + 0.3 * left * np.sin(x)
        in_time = x**2 / (2 * (1 + left) ** 2) - 1 / (2 + 2 * left) - 0.3 * np.sin(x)
        gradient = np.hstack([x / (1 + left) + 0.3 * left * np.cos(x), in_time])
        return ChartJet(value, gradient[:, None], 1 / (1 + left) - 0.3 * left * np.sin(x))


def test_the_exponential_mean_removes_a_planted_error_from_a_control_problem():
    operator = operator_of("""
        domain x in R
        time t in [0, 1]
        unknown u
        equation diff(u, t) + diff(u, x, 2)/2 = diff(u, x)^2/2
        terminal u = x^2/2
        report value = u at t = 0, x = 1""")
    rng, count, point = np.random.default_rng(0), 256 * GROUPS, np.array([1.0, 0.0])
    stepper, start = HeunStepper(operator, Planted(), SPEED), np.tile(point, (count, 1))
    walk = host_paths(stepper, start, even(40), lambda _: rng.standard_normal((count, 1)), rng)[-1]
    trial = np.full((2, 1), Planted().jet(None, point[None]).value.item()), np.zeros((2, 1, 2))
    tally = PointTally(operator, Stencil.about(point, 0, True, np.ones(1)), trial, -1.0)
    tally.add(0, Sums(np.stack([walk.total] * 2), None, walk.y, np.zeros((2, count)), 0), np.ones(count))
    value, terms = tally.reports(operator.outline.reports, 2, {})["value"]
    truth = 0.25 + np.log(2) / 2
    assert abs(value - truth) < 1.5 * terms["sampling"] < abs(tally.policy_value[0, 0] - truth) + 0.005
