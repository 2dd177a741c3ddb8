"""A dead agent, a reboot, a forge that is away, and files that are damaged."""

import json
import os
import signal

import pytest

from fixtures.support import wait_until
from fixtures.survival import agents, leaks, numbered, reboot, wait_for_no_leaks
from fixtures.survival_workflows import CALLED, called_with, job_of, workflow_with


@pytest.fixture
def held(daemon, gitea, rendezvous, ledger):
    """A repository whose job stands at the gate "hold", with 50 of its 100 lines on the forge."""
    repository = gitea.repository(workflow_with(job=job_of(ledger.script("job", 50, "hold", 50))))
    rendezvous.wait_for("hold")
    wait_until(lambda: len(numbered(repository.log("job"))) == 50, "the first lines")
    return repository


@pytest.mark.parametrize("moment", ["before adoption", "after adoption"])
def test_a_dead_agent_fails_its_job_with_the_reason(daemon, held, rendezvous, ledger, moment):
    daemon.kill()
    if moment == "after adoption":
        daemon.serve()
    (agent,) = agents(daemon)
    os.kill(agent, signal.SIGKILL)
    if moment == "before adoption":
        daemon.serve()

    assert held.result("job") == "failure"
    assert any("agent ended unexpectedly" in line for line in held.log("job"))
    assert numbered(held.log("job")) == list(range(1, 51)) and ledger.began() == {"job": 1}
    wait_until(lambda: rendezvous.waiting("hold") == 0, "the job's processes to end")
    wait_for_no_leaks(daemon)


@pytest.mark.parametrize("loss", ["nothing", "the journal's end", "the receipt"])
def test_after_a_reboot_a_job_fails_with_the_reason(root, daemon, gitea, held, ledger, loss):
    assert any("the cgroup" in leak for leak in leaks(daemon))
    reboot(daemon)
    if loss == "the journal's end":
        os.truncate(daemon.state / "jobs/1/journal", 100)
    elif loss == "the receipt":
        next(daemon.state.glob("dockets/*/*/receipt-*")).unlink()
    daemon.serve()

    assert held.result("job") == "failure"
    log = held.log("job")
    assert log[-2:] == ["##[error]the node restarted before this task was reported",
                        "Result: failure"]
    assert numbered(log) == list(range(1, 51)) and ledger.began() == {"job": 1}
    wait_for_no_leaks(daemon)
    assert gitea.repository(workflow_with(job=job_of("true"))).result("job") == "success"


def test_after_a_reboot_no_further_called_job_starts(root, daemon, gitea, rendezvous, ledger):
    repository = gitea.repository({
        **called_with(first=job_of(ledger.script("first", "hold")),
                      second=job_of(ledger.script("second"), needs="first", **{"if": "always()"})),
        **workflow_with(call={"uses": f"./{CALLED}"})})
    rendezvous.wait_for("hold")

    reboot(daemon)
    daemon.serve()

    assert repository.result("call") == "failure"
    assert any(line.startswith("==> call / second: failure: the node restarted")
               for line in repository.log("call"))
    assert ledger.began() == {"first": 1}
    wait_for_no_leaks(daemon)


def test_a_result_waits_for_the_forge_through_a_crash_and_a_stop(daemon, gitea, held, rendezvous):
    gitea.stop()
    daemon.kill()
    daemon.serve()
    rendezvous.open("hold")
    wait_until(lambda: not daemon.status()["jobs"], "the job to end during the outage")
    assert daemon.stop() == 0
    daemon.serve()
    daemon.wait_for_forge("offline")
    gitea.start()

    assert held.result("job") == "success"
    assert numbered(held.log("job")) == list(range(1, 101))
    wait_for_no_leaks(daemon)


def test_damage_to_the_journal_and_the_record_costs_no_job(daemon, held, rendezvous):
    daemon.kill()
    (daemon.state / "jobs/1/job.json").write_text("{")
    with open(daemon.state / "jobs/1/journal", "ab") as journal:
        journal.write(b"\0\xff not a record\n1 2 E {\n")
    daemon.serve()
    wait_until(lambda: daemon.status()["jobs"], "the job to be adopted")
    rendezvous.open("hold")

    assert held.result("job") == "success"
    assert numbered(held.log("job")) == list(range(1, 101))


@pytest.mark.parametrize("fault, words", [("damaged", "is damaged"), ("newer", "by a newer")])
def test_an_unreadable_docket_stays_and_its_job_goes_on(daemon, held, rendezvous, fault, words):
    daemon.kill()
    (docket,) = daemon.state.glob("dockets/*/*/docket.json")
    whole = docket.read_text()
    spoilt = whole[:-9] if fault == "damaged" else json.dumps({**json.loads(whole), "format": 2})
    docket.write_text(spoilt)
    daemon.serve()
    daemon.wait_for_forge("online")
    rendezvous.open("hold")
    wait_until(lambda: not daemon.status()["jobs"], "the job to end")
    assert daemon.stop() == 0
    assert words in daemon.log() and docket.read_text() == spoilt

    docket.write_text(whole)
    daemon.serve()

    assert held.result("job") == "success"
    assert numbered(held.log("job")) == list(range(1, 101))
    wait_for_no_leaks(daemon)
