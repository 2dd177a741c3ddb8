"""`drain` and `resume` where no forge is needed."""

import json
import subprocess

import pytest

from fixtures.job import start_job
from fixtures.runner import EIGHT_GPUS
from fixtures.support import PATIENCE, wait_until
from fixtures.web import Web


@pytest.fixture
def node(runner):
    runner.machine = EIGHT_GPUS
    return runner


def drained_gpus(document):
    return {number: gpu["detail"] for number, gpu in enumerate(document["gpus"])
            if gpu["state"] == "drained"}


def hold(node, rendezvous, gate, label="gpu-1"):
    """Starts a job that waits at `gate`. Returns its process and its GPUs."""
    steps = f"- run: |\n    {rendezvous.gate(gate, '$GPU_RUNNER_GPUS')}"
    process = start_job(node, steps, label=label)
    return process, rendezvous.wait_for(gate)[0].split(",")


def test_a_drain_without_a_daemon_is_shown_everywhere_and_outlasts_restarts(node):
    stored = node("drain", "--reason", "new driver", "--json").json
    assert (stored["node"]["reason"], stored["gpus"]) == ("new driver", [])
    assert node("drain", "--json").json == stored
    node("drain", "3", "--reason", "fan")
    assert "The node is drained: new driver" in node("gpus").out
    assert drained_gpus(node("gpus", "--json").json) == {3: "fan"}
    findings = node("doctor", "--json", status=None).json["findings"]
    assert [each["result"] for each in findings if each["topic"] == "drain"] == ["warning"] * 2

    node.serve()
    node.kill()
    node.serve()
    assert node.status()["drained"] == stored["node"]
    assert drained_gpus(node.status()) == {3: "fan"}
    assert "It takes no jobs: it is drained (new driver)" in node("status").out
    web = Web(node)
    assert (web.get("/readyz").status, web.get("/readyz").text.strip()) == (503, "drained")
    assert web.metric("drained") == 1
    assert sum(value for labels, value in web.samples("gpu_state")
               if labels["state"] == "drained") == 1

    assert [gpu["reason"] for gpu in node("resume", "--json").json["gpus"]] == ["fan"]
    assert (node.status()["drained"], node.status()["paused"]) == (None, None)
    assert web.metric("drained") == 0
    assert node("resume", "3", "--json").json == {"node": None, "gpus": []}
    assert drained_gpus(node.status()) == {}


def test_an_unknown_gpu_drains_nothing(node):
    for name in "8", "node", "../format":
        assert f"no GPU '{name}'" in node("drain", "0", name, status=2).err
    assert drained_gpus(node("gpus", "--json").json) == {}


def test_a_reason_stays_text(node):
    node.serve()
    outputs = [node("drain", *gpu, "--reason", "a\x1b[2J\nb").out for gpu in ([], ["0"])]
    outputs += [node(command, status=None).out for command in ("status", "gpus", "doctor")]
    assert all("[2J b" in text or "a b" in text for text in outputs)
    assert "\x1b" not in "".join(outputs)


def test_a_damaged_record_is_a_drain_until_it_is_resumed(node):
    node("drain")
    (node.state / "drains/node.json").write_text("{")
    assert "is damaged" in node("gpus", "--json").json["drained"]["reason"]
    assert node("resume", "--json").json["node"] is None


def test_a_card_that_was_taken_out_is_resumed_by_its_id(node):
    (card,) = node("drain", "7", "--json").json["gpus"]
    node.configure(node={"gpus": [node("gpus", "--json").json["gpus"][0]["pci"]]})
    assert node("resume", card["id"], "--json").json["gpus"] == []


def test_jobs_avoid_a_drained_gpu_and_one_that_needs_it_waits(node, rendezvous):
    drained = node("drain", *"0123456", "--json").json["gpus"]
    large = start_job(node, "- run: 'true'", label="gpu-2")
    wait_until(lambda: "Waiting for room" in node("logs", "1", status=None).out, "it to queue")
    small, gpus = hold(node, rendezvous, "small")
    assert len(drained) == 7 and gpus[0] not in [gpu["pci"] for gpu in drained]
    rendezvous.open("small")
    assert (small.wait(PATIENCE), large.poll()) == (0, None)
    node("resume", *"0123456")
    assert large.wait(PATIENCE) == 0


def test_wait_covers_only_the_jobs_on_what_is_drained(node, rendezvous):
    first, gpus = hold(node, rendezvous, "first")
    second, _ = hold(node, rendezvous, "second")
    for_gpu = node.start("drain", "--wait", "--json", *gpus, stdout=subprocess.PIPE,
                         stderr=subprocess.PIPE)
    for_node = node.start("drain", "--wait", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert "Waiting for job 1 (main)\n" in for_gpu.stderr
    assert "Waiting for job 1 (main), job 2 (main)\n" in for_node.stdout

    rendezvous.open("first")
    assert (for_gpu.wait(PATIENCE), first.wait(PATIENCE)) == (0, 0)
    assert [gpu["pci"] for gpu in json.load(for_gpu.stdout)["gpus"]] == gpus
    assert "Waiting for job 2 (main)\n" in for_node.stdout

    # A script that goes on to reboot must not take this for an idle node.
    node("resume")
    assert for_node.wait(PATIENCE) == 1 and "jobs start there again" in for_node.stderr.read()
    rendezvous.open("second")
    assert second.wait(PATIENCE) == 0
