"""The state folder's disk is full to the last byte for a while."""

import errno
import os
import subprocess

import pytest

from fixtures.meddler import HANG_UP
from fixtures.support import wait_until
from fixtures.survival import agents, numbered, wait_for_no_leaks
from fixtures.survival_workflows import CALLED, called_with, job_of, workflow_with


class Disk:
    def __init__(self, folder):
        self._filler = folder / "filler"

    def fill(self):
        with open(self._filler, "ab", buffering=0) as filler, pytest.raises(OSError) as failure:
            while True:
                filler.write(bytes(1 << 20))
        assert failure.value.errno == errno.ENOSPC

    def make_room(self):
        self._filler.unlink()


@pytest.fixture
def disk(root, node, make_runner):
    """Name it before any fixture that registers the node."""
    node.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m,mode=755", "tmpfs", node.state],
                   check=True)
    yield Disk(node.state)
    make_runner.close_all()
    subprocess.run(["umount", "--lazy", node.state], check=True)


def test_a_task_waits_until_it_can_be_stored(disk, node, gitea, meddler, ledger):
    def meddle(method, request, forward):
        status, reply = forward()
        if "task" in reply:
            disk.fill()
        return status, reply

    meddler.meddle = meddle
    node.serve()
    repository = gitea.repository(workflow_with(job=job_of(ledger.script("job", 3))))
    wait_until(lambda: "waits until it can be stored" in node.log(), "the warning")
    wait_until(lambda: len(meddler.calls("UpdateTask")) > 10, "signs of life for the forge")
    assert not ledger.began()
    disk.make_room()

    assert repository.result("job") == "success"
    assert numbered(repository.log("job")) == [1, 2, 3]
    wait_for_no_leaks(node)


def test_a_running_job_loses_no_line_through_a_restart(disk, daemon, gitea, rendezvous, ledger):
    repository = gitea.repository(workflow_with(
        job=job_of(ledger.script("job", 100, "hold", 30000))))
    rendezvous.wait_for("hold")

    disk.fill()
    daemon.kill()
    rendezvous.open("hold")
    rendezvous.wait_for("ended")
    daemon.serve()
    disk.make_room()

    assert repository.result("job") == "success"
    assert numbered(repository.log("job")) == list(range(1, 30101))
    wait_for_no_leaks(daemon)


def test_a_step_waits_for_room(disk, daemon, gitea, rendezvous, ledger):
    repository = gitea.repository(workflow_with(job={"runs-on": "cpu", "steps": [
        {"run": rendezvous.gate("hold")}, {"run": ledger.script("job", 3)}]}))
    rendezvous.wait_for("hold")

    disk.fill()
    rendezvous.open("hold")
    wait_until(lambda: any(script.stat().st_size == 0
                           for script in daemon.state.glob("jobs/1/tree/**/*.sh")),
               "a script that cannot be written")
    assert not ledger.began()
    disk.make_room()

    assert repository.result("job") == "success"
    assert numbered(repository.log("job")) == [1, 2, 3]


def test_a_closing_that_was_cut_short_costs_no_result(node, gitea, meddler, rendezvous):
    node.serve()
    repository = gitea.repository(workflow_with(
        job={"runs-on": "cpu", "outputs": {"word": "kept"},
             "steps": [{"run": rendezvous.gate("hold")}]},
        next=job_of("echo said ${{ needs.job.outputs.word }}", "cpu", needs="job")))
    rendezvous.wait_for("hold")
    meddler.meddle = lambda method, request, forward: HANG_UP
    rendezvous.open("hold")
    wait_until(lambda: not agents(node) and not node.status()["jobs"], "the job to be closed")
    node.kill()

    # As a disk leaves them that fills in the middle of the journal's last record.
    journal = node.state / "jobs/1/journal"
    os.truncate(journal, journal.stat().st_size - 20)
    os.truncate(node.state / "jobs/1/ending.json", 0)
    meddler.meddle = lambda method, request, forward: forward()
    node.serve()

    assert repository.result("job") == repository.result("next") == "success"
    assert "said kept" in repository.log("next")


def test_a_calls_log_goes_on_and_its_order_is_saved_later(daemon, gitea, rendezvous, ledger):
    script = ledger.script("leg", 5, "hold${{ matrix.n }}", 5)
    repository = gitea.repository({
        **called_with(test=job_of(script, "cpu", strategy={"matrix": {"n": [1, 2]}})),
        **workflow_with(call={"uses": f"./{CALLED}"})})
    rendezvous.wait_for("hold1")
    rendezvous.wait_for("hold2")
    wait_until(lambda: len(numbered(repository.log("call"))) == 5, "the first leg's lines")
    (progress,) = daemon.state.glob("dockets/*/*/progress.json")
    before = progress.read_text()
    # Unlike a full disk, this lets the first leg end. A failed write cannot remove a folder.
    aside = progress.with_name("progress.json.new")
    aside.mkdir()

    rendezvous.open("hold1")
    wait_until(lambda: len(numbered(repository.log("call"))) == 15, "the second leg's lines")
    assert progress.read_text() == before
    aside.rmdir()
    wait_until(lambda: progress.read_text() != before, "the order to be saved")
    daemon.kill()
    daemon.serve()
    rendezvous.open("hold2")

    assert repository.result("call") == "success"
    assert numbered(repository.log("call")) == 2 * list(range(1, 11))
