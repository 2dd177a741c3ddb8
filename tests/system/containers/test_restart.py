"""A job's containers outlive the daemon, and go with the job."""

import os
import signal

import pytest

from fixtures.engine import BUSYBOX
from fixtures.support import wait_until
from fixtures.survival import agents, numbered, wait_for_no_leaks
from fixtures.survival_workflows import workflow_with


@pytest.fixture
def held(node, engine, gitea):
    """A repository whose job waits in its container for the file /tmp/go."""
    node.register(gitea)
    node.serve()
    repository = gitea.repository(workflow_with(job={
        "runs-on": "cpu", "container": BUSYBOX,
        "steps": [{"run": "seq 1 50; until test -e /tmp/go; do sleep 0.1; done; seq 51 100"},
                  {"run": "test -e /tmp/go; seq 101 150"}]}))
    wait_until(lambda: len(numbered(repository.log("job"))) == 50, "the first lines")
    return repository


def test_a_container_job_goes_on(node, engine, held):
    node.kill()
    node.serve()
    (container,) = engine.get("/containers/json")
    engine.execute(container["Id"], "touch", "/tmp/go")

    assert held.result("job") == "success"
    assert numbered(held.log("job")) == list(range(1, 151))
    wait_for_no_leaks(node)
    assert not engine.leftovers()


def test_the_containers_of_a_dead_agent_are_removed(node, engine, held):
    node.kill()
    (agent,) = agents(node)
    os.kill(agent, signal.SIGKILL)
    node.serve()

    assert held.result("job") == "failure"
    wait_for_no_leaks(node)
    assert not engine.leftovers()
