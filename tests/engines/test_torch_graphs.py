"""All of the CUDA graphs but the capture itself. A tape of operations on fixed memory stands in for the graph."""

import sys

import numpy as np
import pytest
import torch
from martdsl_torch import TorchBackend
from martdsl_torch.graphs import MOST_SHAPES, Graphed, find_watch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import martdsl
from martdsl.cli.common import bundled


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        results = operation(*arguments, **(options or {}))
        if not (operation.is_view or torch.Tag.inplace_view in operation.tags):
            # Aliases keep the shapes of this moment.
            self.steps.append(tree_map_only(torch.Tensor, torch.detach, (operation, arguments, options or {}, results)))
        return results

    def replay(self):
        with torch.no_grad():
            for operation, arguments, options, results in self.steps:
                for fixed, new in zip(tree_leaves(results), tree_leaves(operation(*arguments, **options)), strict=True):
                    if fixed is not None and fixed.data_ptr() != new.data_ptr():
                        fixed.copy_(new)


def capture_on_tape(run):
    with Tape() as tape:
        results = run()
    return results, tape.replay


@pytest.fixture
def backend():
    found = TorchBackend("cpu")
    with found.active():
        yield found


def walk(backend, x, key):
    for own in backend.split(key, 20):
        x = x * backend.uniform(backend.split(own, 2)[1], x.shape) + backend.normal(own, x.shape)
    return x, None


def test_a_replay_runs_no_python_and_gives_the_numbers_of_a_plain_run(backend):
    calls = []
    graphed = Graphed(lambda x, key: calls.append(1) or walk(backend, x, key), capture_on_tape)
    cases = [(torch.full((3,), 1.0 + seed), backend.key(seed)) for seed in range(5)]
    found = [graphed(*case)[0] for case in cases]  # a later replay must not change an earlier result
    assert len(calls) == 2
    for case, result in zip(cases, found, strict=True):
        assert torch.equal(result, walk(backend, *case)[0])


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x * float(x[0]),
        lambda x: x + x[x > 2].sum(),
        lambda x: x[[1, 0, 2]],
        lambda x: x + torch.tensor([1.0, 2, 3]),
    ],
    ids=["reads a number", "masks", "indexes by a list", "makes a constant"],
)
def test_what_involves_the_host_is_never_captured(backend, step):
    graphed = Graphed(lambda x: step(walk(backend, x, backend.key(0))[0]), pytest.fail)
    for scale in (1.0, 2.0, 3.0):
        x = torch.full((3,), scale)
        assert torch.equal(graphed(x), step(walk(backend, x, backend.key(0))[0]))


def test_a_plain_number_is_never_fixed_in_a_graph(backend):
    graphed = Graphed(lambda x, scale: scale * walk(backend, x, backend.key(0))[0], capture_on_tape)
    first, _, third = (graphed(torch.ones(3), scale) for scale in (1, 2, 3))
    assert torch.equal(third, 3 * first)


def test_a_failed_capture_warns_once_and_changes_no_number(backend):
    def fail(run):
        raise RuntimeError("operation not permitted when stream is capturing")

    graphed, x = Graphed(lambda x, key: walk(backend, x, key)[0], fail), torch.ones(3)
    with pytest.warns(UserWarning, match="without a CUDA graph") as warned:
        for key in map(backend.key, range(3)):
            assert torch.equal(graphed(x, key), walk(backend, x, key)[0])
    assert len(warned) == 1


def test_few_shapes_are_recorded(backend):
    graphed = Graphed(lambda x, key: walk(backend, x, key)[0], capture_on_tape)
    assert [len(graphed(torch.ones(length), backend.key(0))) for length in range(1, 9)] == list(range(1, 9))
    assert len(graphed.recordings) == MOST_SHAPES


def test_a_solve_records_its_loops_and_gives_the_same_numbers(monkeypatch):
    problem, compiled = martdsl.load(bundled()["hjb"], d=2), []
    plain = problem.solve("torch", "cpu", method="martingale", tol=0.01)

    def compile_on_tape(self, function):
        compiled.append(Graphed(function, capture_on_tape))
        return compiled[-1]

    monkeypatch.setattr(TorchBackend, "compile", compile_on_tape)
    taped = problem.solve("torch", "cpu", method="martingale", tol=0.01)
    recordings = [recording for graphed in compiled for recording in graphed.recordings.values()]
    assert len(recordings) >= 2
    assert not any(recording.blockers for recording in recordings)
    for key, estimate in plain.results.items():
        np.testing.assert_allclose(taped.results[key].value, estimate.value, rtol=1e-9)


def test_without_the_private_interface_nothing_is_recorded(monkeypatch):
    monkeypatch.setitem(sys.modules, "martdsl_torch.watch", None)
    assert find_watch.__wrapped__() is None


def test_running_out_of_memory_is_a_memory_error():
    with pytest.raises(MemoryError), TorchBackend("cpu").active():
        raise torch.OutOfMemoryError("CUDA out of memory")
