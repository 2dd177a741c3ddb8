"""Nothing of a job's containers stays on the host, however the job ends."""

import os
import pathlib
import signal

import pytest

from fixtures.engine import on_engines
from fixtures.job import run_job, start_job
from fixtures.support import PATIENCE, wait_until


@pytest.fixture(params=["auto", "none"])
def busy(request, runner, engine, rendezvous):
    """`run`, with a job that has a container, a network and two volumes. Without a sandbox they
    are in the host's engine."""
    runner.configure(sandbox={"isolation": request.param})
    mark = os.urandom(8).hex()
    process = start_job(runner, f"""
        - run: |
            docker network create net; docker volume create named
            docker run -d -v "$PWD":/src -v named:/named -v /anonymous \\
              $BB sh -c 'sleep 300; : {mark}'
            {rendezvous.gate("busy")}
        """)
    rendezvous.wait_for("busy")
    process.container = lambda: [
        path for path in pathlib.Path("/proc").glob("[0-9]*/cmdline") if mark in read(path)]
    assert process.container()
    yield process
    assert process.container() == []
    assert engine.leftovers() == []


def read(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def children(process_id):
    tasks = pathlib.Path(f"/proc/{process_id}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def test_after_a_cancel(busy):
    busy.send_signal(signal.SIGINT)
    assert busy.wait(PATIENCE) != 0


def test_after_the_runner_the_supervisor_and_its_services_were_killed(runner, engine, busy):
    (supervisor,) = children(busy.pid)
    victims = [busy.pid, supervisor, *children(supervisor)]
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for victim in reversed(victims):
            os.kill(victim, sent)
    busy.wait(PATIENCE)
    wait_until(lambda: not os.path.exists(f"/proc/{supervisor}"), "the supervisor to go")
    assert engine.leftovers()
    run_job(runner, "- run: 'true'")


@on_engines("docker26")
def test_a_job_without_containers_starts_no_engine(runner, engine):
    job = run_job(runner, """
        - run: ps -eo comm= | grep -cE 'job-engine|dockerd' | sed 's/^/> /'
        - run: docker version >/dev/null; ps -eo comm= | grep -c dockerd | sed 's/^/> /'
        """)
    assert job.said == ["0", "1"]
    assert "Terminate orphan" not in job.text


def test_an_engine_that_has_died_starts_again(runner, engine):
    job = run_job(runner, """
        - run: |
            docker volume create kept
            kill -9 $(pgrep -x 'dockerd|podman')
            until docker version >/dev/null; do sleep 0.1; done
            echo "> $(docker volume ls -q)"
        """)
    assert job.said == ["kept"]
