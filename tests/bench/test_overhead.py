"""What the runner adds to a job, a step and a log line, against act and against bash alone."""

import contextlib
import os
import shutil
import time

import pytest

from fixtures.meters import MIB, own_processes
from fixtures.support import wait_until
from fixtures.workload import SAID, STEP, Workload, find_act, loopback_alone

pytestmark = pytest.mark.usefixtures("root")

FURTHER_STEPS = 100


@pytest.fixture
def beside_act(root):
    with loopback_alone():
        find_act()
        yield


def milliseconds(seconds):
    return f"{seconds * 1000:.2f} ms"


def has_loaded_spare(runner):
    """The spare sleeps in a read of its socket once it has loaded."""
    helpers = own_processes(runner.daemon.pid)[1:]
    with contextlib.suppress(OSError):
        return any((each / "cmdline").read_text() == "gpu-runner\0agent\0"
                   and "State:\tS" in (each / "status").read_text() for each in helpers)
    return False


def test_a_job_from_github(bench, runner, github):
    """From the moment that the stand-in has the job until it has taken `completejob`, with the
    node at rest. All calls go over TLS, and the stand-in's own time counts."""
    runner.configure(node={"cpu_jobs": 1}, pool=[{"name": "cpu", "labels": ["cpu"], "gpus": 0}])
    github.register(runner)
    runner.serve()
    bare = Workload.of_steps(runner, 1)

    def is_at_rest():
        polls = github.calls("poll")
        is_polling = polls and polls[-1].status is None
        is_clear = not list(runner.state.glob("jobs/*/tree"))
        return is_polling and is_clear and has_loaded_spare(runner)

    def job():
        with github.changing():
            offered = github.queue([STEP], ["cpu"])
            start = time.monotonic()
        offered.wait()
        assert offered.conclusion == "succeeded" and SAID.decode().strip() in offered.log()
        assert len(offered.logs) == 4, "a log for each of three steps, and the job's"
        # Clearing up would slow down the floor, and the next job.
        wait_until(is_at_rest, "the runner to wait for a job")
        return offered.since - start

    job()
    ours, floor = bench.alternate(job, bare.floor, rounds=31)
    bench.hold("a one-step job from GitHub / the floor", ours / floor,
               f"{milliseconds(ours)} and {milliseconds(floor)}", at_most=8)


@pytest.mark.usefixtures("beside_act")
def test_a_run_of_one_step(bench, runner):
    """The whole command, clearing up included."""
    work = Workload.of_steps(runner, 1)
    work.run()
    ours, act, floor = bench.alternate(work.run, work.act, work.floor, rounds=21)
    bench.hold("a one-step run / act", ours / act,
               f"{milliseconds(ours)} and {milliseconds(act)}; floor {milliseconds(floor)}",
               at_most=1)


def start_bash(script, times):
    """Seconds for one start. Nothing reads the output while bash runs."""
    bash = shutil.which("bash")
    environment = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
    reader, writer = os.pipe()
    started = time.perf_counter()
    for _ in range(times):
        os.waitpid(os.posix_spawn(bash, [bash, "-e", script], environment,
                                  file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)]), 0)
    seconds = time.perf_counter() - started
    os.close(writer)
    with open(reader, "rb") as output:
        assert output.read() == SAID * times
    return seconds / times


@pytest.mark.usefixtures("beside_act")
def test_a_further_step(bench, runner):
    """A run of 101 steps less a run of one, so parsing, showing and clearing up count too."""
    one, many = Workload.of_steps(runner, 1), Workload.of_steps(runner, 1 + FURTHER_STEPS)
    one.run()
    ours, act, bash = bench.alternate(
        lambda: (many.run() - one.run()) / FURTHER_STEPS,
        lambda: (many.act() - one.act()) / FURTHER_STEPS,
        lambda: start_bash(one.folder / "script.sh", FURTHER_STEPS), rounds=9)
    bench.hold("a further step / starting bash", ours / bash,
               f"{milliseconds(ours)} and {milliseconds(bash)}; act {milliseconds(act)}",
               at_most=1.5)


@pytest.mark.usefixtures("beside_act")
def test_a_million_lines(bench, runner):
    """The whole command. Memory is sampled in a run of its own, since that takes time."""
    work = Workload.of_lines(runner, 1_000_000)
    peak = work.peak_memory()
    ours, act, floor = bench.alternate(work.run, work.act, work.floor, rounds=3)
    bench.hold("a million lines with 20 secrets, act's time / ours", act / ours,
               f"{act:.2f} s and {ours:.2f} s; floor {floor:.2f} s", at_least=10)
    bench.hold("a million lines with 20 secrets, MiB of all our processes", peak / MIB, at_most=40)
