"""How a solve is shared out, with threads in the place of processes."""

import pickle
import signal
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier, Lock, local

import numpy as np
import pytest
from martdsl_torch import TorchBackend

import martdsl
from martdsl import api
from martdsl.backend import load_backend
from martdsl.cli.common import bundled
from martdsl.crew import Crew
from martdsl.launch import Launch, find_launch
from martdsl.methods.martingale.training.optimiser import Batch, Edge
from martdsl.methods.martingale.training.sharing import share_of

ROBIN = """
domain x in [0, 1]
unknown u
equation -laplacian(u) + u = 1
boundary u + dn(u) = 0
report middle = u at x = 0.5
solver method = martingale
"""


class ThreadTeam:
    def __init__(self, rank, barrier, board):
        self.rank, self.barrier, self.board = rank, barrier, board

    def _gathered(self, own):
        self.board[self.rank] = own
        self.barrier.wait()
        everything = list(self.board)
        self.barrier.wait()
        return everything

    def exchange(self, rows):
        return np.stack([sent[self.rank] for sent in self._gathered(rows)])

    def total(self, array):
        return sum(self._gathered(array))

    def compile(self, function):
        return function


def together(size, work):
    """What `work(crew)` returns or raises at each rank. The leader has the main thread, as signals need."""
    barrier, board = Barrier(size, timeout=60), [None] * size

    def attempt(rank):
        try:
            return work(Crew(ThreadTeam(rank, barrier, board), Launch(rank, size, rank, "127.0.0.1", 0)))
        except (Exception, KeyboardInterrupt) as failure:
            traceback.print_exc()
            return failure

    with ThreadPoolExecutor(size) as pool:
        others = pool.map(attempt, range(1, size))
        return [attempt(0), *others]


@pytest.fixture
def solve_together(monkeypatch):
    own, lock, build = local(), Lock(), api.driver.build

    def build_in_turn(*arguments):
        with lock:  # Python 3.11 cannot parse in two threads at once
            return build(*arguments)

    monkeypatch.setattr(api.driver, "build", build_in_turn)
    monkeypatch.setattr(api, "find_launch", lambda: getattr(own, "crew", None))
    monkeypatch.setattr(api, "join", lambda backend, crew: crew)

    def solve(size, problem, **options):
        def work(crew):
            own.crew = crew
            try:
                return problem.solve("torch", "cpu", **options)
            finally:
                del own.crew

        with load_backend("torch", "cpu").active():  # Torch's defaults belong to the process
            return together(size, work)

    return solve


@pytest.mark.parametrize(("inside", "on_edge", "size"), [(8, 0, 2), (7, 2, 3), (5, 1, 4)])
def test_each_row_counts_in_one_share(inside, on_edge, size):
    numbers = np.arange(1.0, inside + on_edge + 1)
    edge = Edge(numbers[inside:, None], numbers[inside:, None], numbers[inside:]) if on_edge else None
    shares = [share_of(Batch(numbers[:, None], numbers, numbers, None, edge), rank, size) for rank in range(size)]
    assert len({share.x.shape for share in shares}) == 1
    assert sorted(weight for share in shares for weight in share.weights if weight) == list(numbers)
    for share in shares if on_edge else ():
        np.testing.assert_array_equal(share.x[-len(share.edge.target) :, 0], share.edge.target)


def test_three_take_the_training_steps_of_one(solve_together):
    def stop(progress):
        if progress.outcome:
            raise KeyboardInterrupt

    problem, x = martdsl.loads(ROBIN), np.linspace(0, 1, 9)  # rows on the edge too
    alone = problem.solve("torch", "cpu", progress=stop)(x=x)
    assert np.abs(alone - 1 + np.cosh(x - 0.5) * np.exp(-0.5)).max() < 0.05
    for solution in solve_together(3, problem, progress=stop):
        assert solution.interrupted
        np.testing.assert_allclose(solution(x=x), alone, rtol=1e-7)


def test_paths_shared_unevenly_give_the_answer_of_one(solve_together):
    problem = martdsl.load(bundled()["hjb"], d=1)
    alone = problem.solve("torch", "cpu", tol=0.1, method="martingale").results["value"]
    first, *others = (
        solution.results["value"] for solution in solve_together(3, problem, tol=0.1, method="martingale")
    )
    assert abs(first.value - alone.value) < first.error + alone.error
    assert others == [first, first]


def test_the_leader_s_clock_ends_the_solve_for_all(solve_together):
    for solution in solve_together(
        2, martdsl.load(bundled()["hjb"], d=1), tol=1e-13, max_time=0.01, method="martingale"
    ):
        assert solution.status == "unconverged"
        assert "time ran out" in solution.warnings[0]


def test_a_method_that_is_not_shared_says_so(solve_together):
    problem = martdsl.load(bundled()["gain-bimodal"])
    first, second = solve_together(2, problem, samples=500, method="graph")
    assert first.summary() == second.summary()
    assert "the method graph does not share out" in first.warnings[-1]


def test_the_leader_s_refusal_reaches_all(solve_together):
    for failure in solve_together(2, martdsl.load(bundled()["hjb"], d=1), method="graph"):
        assert isinstance(failure, martdsl.UnsupportedError)
        assert "does not solve this" in failure.message


def test_different_problems_are_refused():
    for failure in together(2, lambda crew: crew.run(str(crew.rank), int, object)):
        assert "different problems" in failure.message


def test_ctrl_c_waits_for_the_job_to_end():
    done = []

    class Helper:
        def job(self, rank):
            if rank == 0:
                signal.raise_signal(signal.SIGINT)
            done.append(rank)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    ends = together(2, lambda crew: crew.run("", lambda: crew.share(Helper(), "job", [(0,), (1,)]), Helper))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert sorted(done) == [0, 1]
    assert [type(end) for end in ends] == [KeyboardInterrupt] * 2


def test_a_message_holds_only_data():
    (failure,) = together(1, lambda crew: crew._swap([print]))
    assert isinstance(failure, pickle.UnpicklingError)


def test_on_a_backend_that_cannot_join_each_solves_alone_and_the_first_writes(monkeypatch, tmp_path):
    monkeypatch.delattr(TorchBackend, "join")
    for rank in (1, 0):
        monkeypatch.setattr(api, "find_launch", partial(Launch, rank, 2, rank, "127.0.0.1", 0))
        solution = martdsl.load(bundled()["gain-bimodal"]).solve("torch", "cpu", out=tmp_path / "run", samples=500)
        assert "the backend torch does not share out" in solution.warnings[-1]
        assert (tmp_path / "run").exists() == (rank == 0)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [({"MASTER_ADDR": ""}, "MASTER_ADDR is not set"), ({"RANK": "2"}, "less than"), ({"RANK": "x"}, "whole number")],
)
def test_a_faulty_launch_is_named(monkeypatch, changes, complaint):
    for name, value in ({"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "::1", "MASTER_PORT": "1"} | changes).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(martdsl.MartError, match=complaint):
        find_launch()
    monkeypatch.setenv("WORLD_SIZE", "1")
    assert find_launch() is None
