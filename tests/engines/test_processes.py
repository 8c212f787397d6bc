"""Two processes on loopback, through each framework's own engine."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import martdsl

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the engines are tested on Linux")]
both_backends = pytest.mark.parametrize("backend", ["jax", "torch"])

HOST, PATIENCE = "127.0.0.1", 240
HEAT = """
param k = 1
domain x in R
time t in [0, 0.5]
unknown u
equation diff(u, t) = k*laplacian(u)
initial u = cos(x)
report middle = u at t = 0.5, x = 0
solver tol = 0.01
solver method = martingale
"""

# The real torchrun, but for its store, which would listen on every interface.
TORCHRUN = """
import functools, socket, sys
from torch.distributed import run
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous as meeting
listener = socket.create_server(("127.0.0.1", int(sys.argv[1]))).detach()
meeting.TCPStore = functools.partial(meeting.TCPStore, master_listen_fd=listener)
run.main(["--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port", *sys.argv[1:]])
"""

# The command, which notes who writes and who walks. Given TROUBLE, rank 1 signals itself when the paths begin.
WATCHED = """
import os, signal
from martdsl import cli
from martdsl.methods.martingale.training.sharing import Helper
from martdsl.solution import monitor

def noted(function, what):
    def run(*arguments, **options):
        open(f"{what}.{os.environ['RANK']}", "w").close()
        return function(*arguments, **options)
    return run

def begin(self, theta, chunks, begin=noted(Helper.begin, "walker")):
    assert chunks
    if os.environ["RANK"] == "1" and "TROUBLE" in os.environ:
        signal.raise_signal(getattr(signal, os.environ["TROUBLE"]))
    begin(self, theta, chunks)

Helper.begin, monitor.write_run = begin, noted(monitor.write_run, "writer")
cli.main()
"""


@pytest.fixture
def start(tmp_path):
    """Starts Python in a folder with the problem and the script."""
    (tmp_path / "heat.mart").write_text(HEAT)
    (tmp_path / "watched.py").write_text(WATCHED)
    started = []

    def run(*words, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in variables.items()}
        started.append(subprocess.Popen([sys.executable, *map(str, words)], cwd=tmp_path, env=environment, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.terminate()  # which torchrun passes on
        with suppress(subprocess.TimeoutExpired):
            process.wait(40)
        process.kill()


def free_port():
    """The next is free too, for JAX."""
    while True:
        with socket.create_server((HOST, 0)) as first, suppress(OSError, OverflowError):
            port = first.getsockname()[1]
            with socket.create_server((HOST, port + 1)):
                return port


def solve(backend, *more):
    return "watched.py", "solve", "heat.mart", "--backend", backend, "--device=cpu", "--out=run", "--json", *more


def start_two(start, words, **variables):
    """Without a launcher, which would stop the survivor itself."""
    meeting = {"WORLD_SIZE": 2, "MASTER_ADDR": HOST, "MASTER_PORT": free_port()}
    processes = [start(*words, RANK=rank, **meeting, **variables) for rank in (0, 1)]
    return [(*process.communicate(timeout=PATIENCE), process.returncode) for process in processes]


def holds(summary, k):
    middle = summary["results"]["middle"]
    return abs(middle["value"] - np.exp(-k / 2)) < 2 * middle["error"]


@both_backends
def test_under_torchrun_both_walk_and_one_writes_and_prints(backend, start, tmp_path):
    launcher = start("-c", TORCHRUN, free_port(), *solve(backend, "--set=k=0.5,1"))
    out, err = launcher.communicate(timeout=PATIENCE)
    assert launcher.returncode == 0, err
    for line, k in zip(out.splitlines(), (0.5, 1), strict=True):
        summary = json.loads(line)
        assert summary["status"] == "converged"
        assert holds(summary, k)
        assert martdsl.load_solution(tmp_path / "run" / f"k={k}").summary()["results"] == summary["results"]
    assert sorted(path.name for path in tmp_path.glob("w*er.?")) == ["walker.0", "walker.1", "writer.0"]


@both_backends
def test_a_worker_s_death_ends_the_solve_and_leaves_the_checkpoint(backend, start, tmp_path):
    (out, err, status), _ = start_two(start, solve(backend), TROUBLE="SIGKILL")
    assert (json.loads(out)["status"], status) == ("failed", 1)
    assert "error: another process of this solve has stopped" in err
    assert "Traceback" not in err
    assert martdsl.load_solution(tmp_path / "run").status == "unconverged"


@both_backends
def test_a_request_to_stop_one_worker_stops_both_in_order(backend, start):
    leader, worker = start_two(start, solve(backend, "--set=k=0.5,1"), TROUBLE="SIGTERM")
    assert "interrupted" in json.loads(leader[0])["warnings"][-1]
    assert (leader[2], worker[2], worker[0]) == (3, 3, "")
