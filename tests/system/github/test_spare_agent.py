"""The agent that the daemon keeps loaded for the next job, and jobs that find it unusable."""

import os
import pathlib
import signal

import pytest

from fixtures.support import wait_until


def text_of(pid, name):
    try:
        return pathlib.Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def is_running(pid):
    return text_of(pid, "cmdline") != ""


def spare_of(runner):
    """For a node without jobs."""
    def agents():
        daemon = runner.daemon.pid
        children = text_of(daemon, f"task/{daemon}/children").split()
        return [int(pid) for pid in children if text_of(pid, "cmdline") == "gpu-runner\0agent\0"]

    (spare,) = wait_until(agents, "a spare agent")
    return spare


def run_job(github):
    job = github.queue(["echo hello"]).wait()
    assert job.conclusion == "succeeded" and job.log().count("hello") == 1


def test_a_spare_serves_one_job_and_ends_with_the_daemon(serve_one, runner):
    github = serve_one()
    first = spare_of(runner)
    run_job(github)
    second = spare_of(runner)
    assert second != first and not text_of(first, "stat")
    runner.kill()
    wait_until(lambda: not is_running(second), "the spare to end")


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_job_starts_without_its_spare(serve_one, runner, harm):
    github = serve_one()
    harmed = spare_of(runner)
    os.kill(harmed, harm)
    run_job(github)
    assert spare_of(runner) != harmed and not text_of(harmed, "stat")
