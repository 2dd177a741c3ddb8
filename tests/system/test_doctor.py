"""`doctor` on the node itself. Its calls to GitHub are tested with the registrations."""

import pytest

from fixtures.gpus import VERSION_MISMATCH, NvidiaDriver
from fixtures.runner import EIGHT_GPUS
from fixtures.support import write_files


def findings(runner, status=0):
    """{topic: "result: detail"}, of each topic the last."""
    document = runner("doctor", "--json", status=status).json
    return {each["topic"]: f"{each['result']}: {each['detail']}" for each in document["findings"]}


def test_a_sound_node(root, runner, gitea):
    runner.machine = EIGHT_GPUS
    runner.register(gitea)
    found = findings(runner)
    for topic in ("sandbox", "disk", "git", "ccache", "node", "sshd", "drivers", "forge"):
        assert found[topic].startswith("ok"), found
    assert found["git"].startswith("ok: git version")


def test_the_jobs_engine_or_without_a_sandbox_the_hosts(runner, engine):
    assert findings(runner)["engine"].lower().startswith(f"ok: {engine.kind} version ")
    runner.configure(sandbox={"isolation": "none"})
    assert findings(runner)["engine"].endswith(f"at {engine.socket}")


def test_what_is_only_missing_is_a_warning_with_its_remedy(runner):
    runner.configure(sandbox={"isolation": "none"}, job={"path": "/nowhere"})
    found = findings(runner)
    assert found["sandbox"].startswith("warning: not enforced: isolation from the host")
    assert found["engine"].startswith("warning") and "start the engine" in found["engine"]
    assert found["ccache"].endswith("install ccache")
    assert found["forge"].endswith("run gpu-runner register")


@pytest.mark.parametrize("settings, topic, words", [
    ({"disk": {"min_free": "9000Ti"}}, "disk", "less than disk.min_free"),
    ({"node": {"gpus": ["0000:ff:1f.7"]}}, "drivers", "node.gpus names"),
    ({"pool": [{"name": "huge", "gpus": 99}]}, "pools", "change or remove the pool"),
])
def test_a_problem_fails(runner, settings, topic, words):
    runner.configure(**settings)
    found = findings(runner, status=1)[topic]
    assert found.startswith("problem") and words in found


def test_gpus_without_nodes_in_quarantine_or_with_the_wrong_library(runner, scratch):
    driver = NvidiaDriver(scratch / "nvml").install(runner)
    driver.set(0, minor=200)
    driver.set(1, minor=201)
    runner("gpus", "quarantine", driver.uuids[1])
    found = findings(runner, status=1)
    assert found["devices"].startswith("problem: /dev/nvidia201 is missing")
    assert found["health"].endswith(f"gpus release {driver.uuids[1]}")
    driver.set(nvmlInit_v2=VERSION_MISMATCH)
    assert "problem  drivers" in runner("doctor", status=1).out


def test_a_damaged_registration_is_one_finding_among_the_others(runner):
    write_files(runner.state, {"registrations/cut.json": "{"})
    found = findings(runner, status=1)
    assert found["forge"].startswith("problem") and "register again" in found["forge"]
    assert "disk" in found


def test_a_forge_that_is_away(runner, second_gitea):
    runner.register(second_gitea)
    second_gitea.stop()
    assert findings(runner, status=1)["forge"].startswith(f"problem: {second_gitea.url}")
