"""Sick NVIDIA GPUs and drivers: verdicts, quarantine, the operator's probe and hook, and resets."""

import os
import pathlib
import shutil

import pytest

from fixtures.gpus import GPU_IS_LOST, VERSION_MISMATCH
from fixtures.health import (BackgroundRun, gpus_of_next_job, nvidia_node, program, record_events,
                             states)
from fixtures.job import Journal, workflow_of
from fixtures.runner import EIGHT_GPUS
from fixtures.support import wait_until


def fail_after(runner, rendezvous, mishap):
    """Runs a job that fails just after mishap()."""
    run = BackgroundRun.of_script(runner, f"{rendezvous.gate('job')}; exit 1")
    rendezvous.wait_for("job")
    mishap()
    rendezvous.open("job")
    return run.finish()


def test_xid_79_gives_the_verdict_and_a_quarantine_that_later_jobs_avoid(runner, rendezvous):
    # Only the last look, after the job's end, can see it.
    driver = nvidia_node(runner, interval="1m")
    events = record_events(runner)
    done = fail_after(runner, rendezvous, lambda: driver.raise_xid(0, 79))
    sick, well = driver.addresses
    verdict = done.job("main")["verdict"]
    error = "Xid 79, fallen off the bus"
    assert (verdict["kind"], verdict["gpu"], verdict["error"]) == ("gpu_fault", sick, error)
    assert f"Error: Verdict: GPU fault. GPU {sick}: {error}. It is quarantined." in done.err
    annotation = Journal(runner).events("annotation")[-1]
    assert (annotation["level"], annotation["title"]) == ("error", "Verdict: GPU fault")
    assert events() == [("quarantined", sick, error)]

    assert gpus_of_next_job(runner) == [well]
    pair = runner.run(workflow_of("- run: 'true'", label="gpu-2"), status=1).job("main")
    assert pair["verdict"]["kind"] == "runner" and error in pair["verdict"]["message"]
    runner("gpus", "release", sick)
    assert gpus_of_next_job(runner, "gpu-2") == [sick, well]


@pytest.mark.parametrize("facts, kind, state, said", [
    ({"xids": 13}, "job", "free", "Xid 13"),
    ({"xids": 94, "ecc": 1}, "gpu_fault", "free", "Xid 94"),
    ({"ecc": 2}, "gpu_fault", "quarantined", "2 new uncorrected ECC errors"),
    ({"remap_failed": 1}, "gpu_fault", "quarantined", "could not be remapped"),
    ({"recovery": 1}, "gpu_fault", "quarantined", "asks for a reset"),
    ({"status": GPU_IS_LOST}, "gpu_fault", "quarantined", "fallen off the bus"),
    ({"status": 3, "remap_pending": 1}, "job", "free", "Verdict: the job's own"),
], ids=lambda value: "-".join(value) if isinstance(value, dict) else "")
def test_what_each_error_means(runner, rendezvous, facts, kind, state, said):
    driver = nvidia_node(runner, interval="1m")
    done = fail_after(runner, rendezvous, lambda: driver.set(0, **facts))
    assert done.job("main")["verdict"]["kind"] == kind
    assert said in done.err
    assert states(runner) == [state, "free"]


def test_a_gpu_is_checked_before_its_lease(runner):
    driver = nvidia_node(runner)
    driver.set(0, recovery=2)
    assert gpus_of_next_job(runner) == [driver.addresses[1]]
    assert "still sick: the driver asks for a reboot" in runner("gpus", "release", 0, status=1).err


def test_a_job_that_hangs_on_a_dead_gpu_is_stopped_as_failed(runner, rendezvous):
    driver = nvidia_node(runner, fault_grace="100ms")
    run = BackgroundRun.of_script(runner, rendezvous.gate("never"))
    rendezvous.wait_for("never")
    driver.raise_xid(0, 119)
    job = run.finish().job("main")
    assert (job["result"], job["verdict"]["kind"]) == ("failure", "gpu_fault")


def test_a_driver_that_hangs_blocks_neither_the_daemon_nor_the_other_gpus(runner):
    driver = nvidia_node(runner)
    events = record_events(runner)
    runner.configure(node={"driver_timeout": "3s"})
    driver.set(0, status="hang")
    runner.serve()
    assert gpus_of_next_job(runner) == [driver.addresses[1]]
    wait_until(lambda: states(runner, "status") == ["unreachable", "free"], "the deadline")
    driver.set(0, status=0)
    wait_until(lambda: ("reachable", driver.addresses[0], "") in events(), "the driver's answer")
    assert states(runner, "status") == ["free", "free"]
    driver.set(0, status="hang")
    runner.status()
    assert runner.stop() == 0


def test_a_library_that_was_updated_under_the_daemon_is_noticed(runner):
    driver = nvidia_node(runner)
    library = pathlib.Path(driver.env["LD_LIBRARY_PATH"]) / "libnvidia-ml.so.1"
    installed = shutil.copy(library, runner.folder)
    runner.env["LD_LIBRARY_PATH"] = str(runner.folder)
    runner.serve()
    assert states(runner, "status") == ["free", "free"]
    driver.set(nvmlInit_v2=VERSION_MISMATCH)
    os.replace(shutil.copy(library, runner.folder / "new"), installed)
    wait_until(lambda: states(runner, "status") == ["unreachable"] * 2, "the mismatch")
    assert "differ in version; reboot" in runner("status").out


def test_the_operator_quarantines_and_releases_with_and_without_a_daemon(runner):
    runner.machine = EIGHT_GPUS
    events = record_events(runner)
    first, second = [gpu["pci"] for gpu in runner("gpus", "--json").json["gpus"][:2]]
    runner("gpus", "quarantine", first, "--reason", "its fan rattles")
    assert "its fan rattles" in runner("gpus").out
    assert "no GPU '99'" in runner("gpus", "quarantine", 99, status=2).err
    runner("gpus", "quarantine", status=2)

    runner.serve()
    assert runner("gpus", "quarantine", 1, "--json").json["pci"] == second
    assert "no GPU 'x'" in runner("gpus", "release", "x", status=2).err
    assert states(runner, "status")[:3] == ["quarantined", "quarantined", "free"]
    runner("gpus", "release", first)
    assert states(runner, "status")[:2] == ["free", "quarantined"]
    runner.stop()
    assert states(runner)[:2] == ["free", "quarantined"]
    assert sorted(events()) == [("quarantined", first, "its fan rattles"),
                                ("quarantined", second, "by the operator"),
                                ("released", first, "by the operator")]


@pytest.mark.parametrize("failure, reason", [("echo wrong sum; exit 3", "exit status 3: wrong sum"),
                                             ("sleep 600", "did not finish within")])
def test_a_gpu_that_fails_the_probe_is_quarantined(runner, failure, reason):
    driver = nvidia_node(runner, program_timeout="2s")
    script = f'if [ "$CUDA_VISIBLE_DEVICES" = {driver.uuids[0]} ]; then {failure}; fi'
    runner.configure(health={"probe": program(runner, "probe", script)})
    assert gpus_of_next_job(runner) == [driver.addresses[1]]
    assert reason in runner("gpus", "--json").json["gpus"][0]["detail"]


def test_a_probe_that_is_missing_is_a_wrong_setting(runner):
    runner.configure(health={"probe": "/no/such/probe"})
    assert "health.probe names /no/such/probe" in runner("serve", status=2).err


@pytest.mark.parametrize("allowed, mends, event", [(True, True, "released"),
                                                   (True, False, "reset_failed"),
                                                   (False, True, "quarantined")])
def test_a_reset_is_opt_in_and_checked_afterwards(runner, allowed, mends, event):
    driver = nvidia_node(runner, reset=allowed)
    events = record_events(runner)
    calls = runner.folder / "calls"
    program(runner, "nvidia-smi", f"""
        for child in $(cat /proc/$PPID/task/$PPID/children); do
            grep -q libnvidia-ml /proc/$child/maps && echo "the driver is in use" && exit 1
        done
        echo "$@" >> {calls}; echo {0 if mends else 1} > {driver.folder}/1/recovery""")
    runner.serve()
    driver.set(1, recovery=1)
    wait_until(lambda: event in [each[0] for each in events()], f"the hook to hear '{event}'")
    assert states(runner, "status") == ["free", "free" if event == "released" else "quarantined"]
    runner.stop()
    made = calls.read_text().splitlines() if calls.exists() else []
    assert made == ([f"-r -i {driver.addresses[1]}"] if allowed else [])


@pytest.mark.parametrize("xid, kind, state", [("94@2", "job", "free"),
                                              ("94@1", "gpu_fault", "free"),
                                              ("48@2", "gpu_fault", "quarantined")])
def test_mig_instances_share_only_their_cards_sickness(runner, rendezvous, xid, kind, state):
    driver = nvidia_node(runner, count=1)
    first, _ = driver.split(0, "1g.10gb", "1g.10gb")
    runner.configure(node={"gpus": [first]})
    done = fail_after(runner, rendezvous, lambda: driver.raise_xid(0, xid))
    assert done.job("main")["verdict"]["kind"] == kind
    runner.configure(node={"gpus": []})
    assert states(runner) == [state, state]
