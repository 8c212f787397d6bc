"""A run from someone else may have been edited, damaged or made to leak. Each test does that to a run of its own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import martdsl
from martdsl import MartError
from martdsl.solution.source import Source


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def run(request, runs):
    """A gain from the samples in blobs.csv."""
    if request.param == 1:
        shutil.copytree(runs / "poisson", "run")
    else:
        old = martdsl.load_solution(runs / "poisson")
        shutil.copy(runs / "poisson/data/1.csv", "blobs.csv")
        martdsl.Solution(martdsl.loads(old.source.text).source, old.record, old.backend).save("run")
    assert json.loads(Path("run/run.json").read_text())["martdsl_format"] == request.param
    Path("points.csv").write_text("x\n0.5\n")
    Path("secret.csv").write_text("271828\n314159\n")
    return Path("run")


@pytest.fixture
def refused(command):
    def check(cause):
        for words in (["eval", "run", "points.csv"], ["plot", "run"]):
            done = command(*words)
            assert (done.status, done.out) == (2, "")
            assert cause in done.err
            assert "271828" not in done.err

    return check


def edit_manifest(**entries):
    path = Path("run/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def edit_state(change):
    """`change` is given the arrays and the record."""
    path = Path("run/state.safetensors")
    with safe_open(path, "numpy") as state:
        metadata = state.metadata()
    arrays, record = {name: array.copy() for name, array in load_file(path).items()}, json.loads(metadata["record"])
    change(arrays, record)
    save_file(arrays, path, metadata | {"record": json.dumps(record)})


def test_the_run_is_sound_until_it_is_touched(command, run):
    assert command("eval", run, "points.csv").status == 0


@pytest.mark.parametrize("copy", ["../secret.csv", "data/../../secret.csv", "{here}/secret.csv"])
def test_a_file_outside_the_run_is_not_taken_for_its_data(run, copy):
    edit_manifest(data={"blobs.csv": "data/1.csv", "zz": copy.format(here=Path.cwd())})
    with pytest.raises(MartError, match="not one of a run's data files"):
        martdsl.load_solution(run).save("new")
    assert not Path("new").exists()


@pytest.mark.parametrize("name", ["data/1.csv", "data", "problem.mart", "state.safetensors", "run.json"])
def test_a_link_in_a_run_is_not_followed(run, refused, name):
    (run / name).rename("elsewhere")
    (run / name).symlink_to(Path("elsewhere").absolute())
    refused("is a link")


@pytest.mark.parametrize("in_params", [False, True])
def test_a_problem_reads_only_the_copies_in_its_run_even_with_a_fingerprint_to_match(rod, solver, in_params):
    Path("secret.csv").write_text("271828\n314159\n")
    solution = martdsl.load(rod).solve()
    leak = f'load("{Path("secret.csv").absolute()}")'
    text, params = (rod.read_text(), {"c": leak}) if in_params else (rod.read_text().replace("[1, 2]", leak), {})
    martdsl.Solution(Source(text, "rod.mart", {}, params), solution.record, solution.backend).save("run")
    with pytest.raises(MartError, match="holds no copy of"):
        martdsl.load_solution("run").eval("c", x=0.5)


def test_a_picture_replaces_a_link_and_leaves_its_target(command, run):
    (run / "plot.png").symlink_to(Path("secret.csv").absolute())
    assert command("plot", run).status == 0
    assert Path("secret.csv").read_text() == "271828\n314159\n"
    assert (run / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_saving_writes_through_no_link(run):
    solution = martdsl.load_solution(run)
    solution.save("new")
    Path("new/results.json").unlink()
    Path("new/results.json").symlink_to(Path("secret.csv").absolute())
    solution.save("new")
    assert Path("secret.csv").read_text() == "271828\n314159\n"
    Path("new/data").rename("mine")
    Path("new/data").symlink_to(Path("mine").absolute())
    with pytest.raises(MartError, match="is a link"):
        solution.save("new")


@pytest.mark.parametrize("name", ["problem.mart", "data/1.csv"])
def test_an_edited_problem_is_refused_and_saving_again_mends_it(command, run, refused, name):
    martdsl.load_solution(run).save("sound")
    (run / name).write_text((run / name).read_text() + "7\n")
    refused("not those that were solved")
    martdsl.load_solution("sound").save(run)
    assert command("eval", run, "points.csv").status == 0


@pytest.mark.parametrize(
    "entries",
    [
        {"params": {"q": "2"}},
        {"params": {"q": 2}},
        {"params": []},
        {"data": ["data/1.csv"]},
        {"data": {"blobs.csv": 1}},
        {"data": {}},
        {"file": None},
        {"array_params": ["q"]},
        {"fingerprint": 0},
        {"martdsl_format": "1"},
    ],
    ids=str,
)
def test_a_wrong_entry_in_the_manifest_is_refused(run, refused, entries):
    edit_manifest(**entries)
    refused("is damaged")


@pytest.mark.parametrize(
    "change",
    [
        lambda arrays, record: record.update(seconds="long"),
        lambda arrays, record: record.update(kind="control"),
        lambda arrays, record: record["settings"].update(method=["graph"]),
        lambda arrays, record: record["outcome"].update(status="fine"),
        lambda arrays, record: record["outcome"].update(results={"K": {"value": 1, "error": [1, 2]}}),
        lambda arrays, record: arrays.pop("centre"),
        lambda arrays, record: arrays.update(centre=np.zeros((3, 3))),
    ],
)
def test_a_checkpoint_that_makes_no_sense_is_refused(run, refused, change):
    edit_state(change)
    refused("is damaged")


@pytest.mark.parametrize("run", [2], indirect=True)
def test_one_flipped_bit_of_a_weight_is_found(run, refused):
    content = bytearray((run / "state.safetensors").read_bytes())
    content[-100] ^= 1
    (run / "state.safetensors").write_bytes(content)
    refused("does not match its checksum")


def test_the_checkpoint_of_another_problem_is_refused(rod, solver):
    martdsl.load(rod, q=1).solve(out="run")
    martdsl.load(rod, q=2).solve(out="other")
    shutil.copy("other/state.safetensors", "run")
    with pytest.raises(MartError, match="checksum"):
        martdsl.load(rod, q=1).solve(out="run", resume=True)


def test_arrays_and_workbooks_keep_their_suffix_in_a_run(rod, solver):
    np.save("c.npy", [3.0, 4.0])
    martdsl.load(rod, c='load("c.npy")').solve(out="run")
    Path("c.npy").unlink()
    assert martdsl.load_solution("run").source.model.files["c.npy"].name == "1.npy"
