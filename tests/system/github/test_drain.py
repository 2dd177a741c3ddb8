"""A drained node or GPU leaves GitHub's jobs in the queue."""

import subprocess

import pytest

from fixtures.github.faults import ALWAYS
from fixtures.support import PATIENCE, wait_until

POOLS = [{"name": f"gpu-{size}", "gpus": size, "runners": 1} for size in (1, 8)]


def open_pools(github):
    """The sizes for which GitHub would send the node a job."""
    if github.scale_sets():
        return {each.name[-1] for each in github.scale_sets() if each.capacity}
    return {each.name.split("-")[2] for each in github.runners() if each.session}


@pytest.mark.parametrize("mode", ["scale sets", "fixed split"])
def test_nothing_is_asked_for_that_would_need_what_is_drained(github, node, rendezvous, mode):
    def wait_for_pools(*sizes):
        wait_until(lambda: open_pools(github) == set(sizes), f"offers of {sizes} GPUs")

    node.configure(node={"name": "n7"}, pool=POOLS, github={"glance_interval": "1s"})
    github.register(node, **({"token": github.personal_token()} if mode == "scale sets" else {}))
    node.serve()
    wait_for_pools("1", "8")

    (card,) = node("drain", "0", "--json").json["gpus"]
    wait_for_pools("1")
    large = github.queue(["true"], ["gpu-8"])
    running = github.queue([rendezvous.gate("held", "$GPU_RUNNER_GPUS")], ["gpu-1"])
    assert rendezvous.wait_for("held") != [card["pci"]]

    waiter = node.start("drain", "--wait", stdout=subprocess.PIPE)
    assert "Waiting for job 1" in "".join(waiter.stdout.readline() for _ in range(3))
    rendezvous.open("held")
    assert waiter.wait(PATIENCE) == 0
    assert running.conclusion == "succeeded"
    wait_for_pools()
    small = github.queue(["true"], ["gpu-1"])
    assert (large.state, small.state, node.status()["jobs"]) == ("queued", "queued", [])

    node("resume")
    assert small.wait().conclusion == "succeeded"
    assert large.state == "queued"
    node("resume", "0")
    assert large.wait().conclusion == "succeeded"


def test_wait_lasts_until_github_has_the_result(serve_one, runner):
    github = serve_one()
    github.faults.script("completejob", 503, times=ALWAYS)
    job = github.queue(["true"])
    github.wait_for_calls("completejob")
    waiter = runner.start("drain", "--wait", stdout=subprocess.PIPE)
    assert any(line.startswith("Waiting for") for line in waiter.stdout)
    github.wait_for_calls("completejob", len(github.calls("completejob")) + 1)
    assert waiter.poll() is None
    github.faults.clear()
    assert waiter.wait(PATIENCE) == 0 and job.conclusion == "succeeded"


@pytest.mark.parametrize("route", ["job_log_url", "completejob"])
def test_a_stopping_daemon_outwaits_a_failing_service(serve_one, runner, rendezvous, route):
    runner.configure(node={"drain_timeout": "1h"})
    github = serve_one()
    github.faults.script(route, 503, times=ALWAYS)
    job = github.queue([f"echo kept; {rendezvous.gate('hold')}"])
    rendezvous.wait_for("hold")
    runner.daemon.terminate()
    wait_until(lambda: "shutting down" in runner.log(), "the drain")
    rendezvous.open("hold")
    github.wait_for_calls(route)
    # Longer than a daemon waits whose drain is over.
    with pytest.raises(subprocess.TimeoutExpired):
        runner.daemon.wait(8)
    github.faults.clear()
    assert runner.daemon.wait(PATIENCE) == 0
    assert job.conclusion == "succeeded" and "kept" in job.log()
