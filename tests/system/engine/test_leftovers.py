"""Nothing of a job stays in the engine or on the host, however the job ends."""

import os
import pathlib
import signal

import pytest

from fixtures.job import run_job, start_job
from fixtures.support import PATIENCE, wait_until


@pytest.fixture
def busy(runner, engine, rendezvous):
    """`run`, with a job that has a container, a network, two volumes and a mount."""
    process = start_job(runner, f"""
        - run: |
            docker run -d -v "$PWD":/src -v named:/named -v /anonymous $BB sleep 300
            {rendezvous.gate("busy")}
        """)
    rendezvous.wait_for("busy")
    assert len(engine.leftovers()) == 4
    assert mounts(runner)
    return process


def mounts(runner):
    lines = pathlib.Path("/proc/self/mountinfo").read_text().splitlines()
    return [line for line in lines if str(runner.state) in line.split()[4]]


def children(process_id):
    tasks = pathlib.Path(f"/proc/{process_id}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def assert_nothing_is_left(runner, engine):
    assert engine.leftovers() == []
    assert mounts(runner) == []
    assert [each for each in runner.state.glob("jobs/*/*") if each.is_dir()] == []


def test_after_a_cancel(runner, engine, busy):
    busy.send_signal(signal.SIGINT)
    assert busy.wait(PATIENCE) != 0
    assert_nothing_is_left(runner, engine)


def test_after_the_runner_the_keeper_and_the_gate_were_killed(runner, engine, busy):
    (keeper,) = children(busy.pid)
    victims = [busy.pid, keeper, *children(keeper)]
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for victim in reversed(victims):
            os.kill(victim, sent)
    busy.wait(PATIENCE)
    wait_until(lambda: not os.path.exists(f"/proc/{keeper}"), "the keeper to go")
    assert len(engine.leftovers()) == 4
    run_job(runner, "- run: 'true'")
    assert_nothing_is_left(runner, engine)


def test_after_the_engine_has_died_and_come_back(runner, engine, busy, rendezvous):
    (container,) = engine.get("/containers/json")
    process_id = engine.get(f"/containers/{container['Id']}/json")["State"]["Pid"]
    engine.kill()
    rendezvous.open("busy")
    busy.wait(PATIENCE)
    wait_until(lambda: not os.path.exists(f"/proc/{process_id}/root"), "the container to end")
    engine.start()
    run_job(runner, "- run: 'true'")
    assert_nothing_is_left(runner, engine)
