"""A job's containers outlive the daemon, and go with the job."""

import os
import signal

import pytest

from fixtures.engine import BUSYBOX
from fixtures.support import wait_until
from fixtures.survival import agents, numbered, wait_for_no_leaks
from fixtures.survival_workflows import workflow_with


@pytest.fixture
def held(node, engine, gitea, rendezvous):
    """A repository whose job waits in its container at the gate `go`."""
    node.register(gitea)
    node.serve()
    repository = gitea.repository(workflow_with(job={
        "runs-on": "cpu", "container": BUSYBOX,
        "steps": [{"run": f"seq 1 50; {rendezvous.busybox_gate('go')}; touch /tmp/go; seq 51 100"},
                  {"run": "test -e /tmp/go; seq 101 150"}]}))
    wait_until(lambda: len(numbered(repository.log("job"))) == 50, "the first lines")
    rendezvous.wait_for("go")
    return repository


def test_a_container_job_goes_on(node, engine, held, rendezvous):
    node.kill()
    node.serve()
    rendezvous.open("go")

    assert held.result("job") == "success"
    assert numbered(held.log("job")) == list(range(1, 151))
    wait_for_no_leaks(node)


def test_the_containers_of_a_dead_agent_are_removed(node, engine, held, rendezvous):
    node.kill()
    (agent,) = agents(node)
    os.kill(agent, signal.SIGKILL)
    node.serve()

    assert held.result("job") == "failure"
    wait_for_no_leaks(node)
    wait_until(lambda: not rendezvous.waiting("go"), "the container's process to end")
