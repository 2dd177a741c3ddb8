"""How a job is closed: its verdict, and what it used."""

import json
import os
import signal

import pytest

from fixtures.health import GIB, BackgroundRun, nvidia_node
from fixtures.job import Journal, workflow_of

HOG = "python3 -c 'kept = b\"x\" * ({} << 20); sum(range(3000000))'"


def verdict_of(runner, script, keys=""):
    workflow = workflow_of(f"- run: {json.dumps(script)}", keys)
    return runner.run(workflow, status=1).job("main")["verdict"]


def test_a_failing_step_is_the_jobs_own_and_is_stored(runner):
    verdict = verdict_of(runner, "exit 3")
    assert (verdict["kind"], verdict["gpu"]) == ("job", None)
    journal = Journal(runner)
    assert journal.closing_lines[-1].startswith("##[notice]Verdict: the job's own failure.")
    assert journal.steps[-1] == ("Complete job", "success")
    assert json.loads((runner.state / "jobs/1/ending.json").read_text())["verdict"] == verdict


ACTIONS = {
    "script/action.yml": "runs: {using: node24, main: main.js}", "script/main.js": "",
    "sudo/action.yml": "runs: {using: composite, steps: [{run: sudo true, shell: bash}]}"}
CHECKOUT = "- uses: actions/checkout@v4\n"


@pytest.mark.parametrize("settings, steps, keys, cause", [
    ({}, "- run: sudo true >/dev/null 2>&1", "", "sudo"),
    ({}, CHECKOUT + "- uses: ./sudo\n- {run: exit 1, if: always()}", "", "sudo"),
    ({}, "- {run: sudo true, background: true}", "", "sudo"),
    ({"job": {"path": "/opt/bin"}}, "- run: 'true'", "", "PATH"),
    ({"pool_defaults": {"path": "/opt/bin"}}, "- {run: 'true', shell: bash}", "", "lacks bash"),
    ({"job": {"started_hook": "/missing.sh"}}, "- run: 'true'", "", "hook /missing.sh"),
    ({"job": {"completed_hook": "/bin/false"}}, "- run: 'true'", "", "hook /bin/false"),
    ({"job": {"path": "/opt/bin"}}, CHECKOUT, "", "needs git"),
    ({"actions": {"node24": "/missing/node"}}, CHECKOUT + "- uses: ./script", "", "Node.js 24"),
    ({}, "- uses: acme/action@v1", "", "could not reach a server"),
    ({"containers": {"engine": "none"}}, "- run: 'true'", "container: busybox",
     "no container engine")])
def test_what_the_runners_settings_cause_is_not_the_jobs_fault(root, runner, settings, steps, keys,
                                                               cause):
    runner.configure(**settings)
    verdict = runner.run(workflow_of(steps, keys), files=ACTIONS, status=1).job("main")["verdict"]
    assert verdict["kind"] == "runner" and cause in verdict["message"]


@pytest.mark.parametrize("steps", [
    "- run: sudo true || true\n- run: exit 1",
    "- {run: sudo true, continue-on-error: true}\n- run: exit 1",
    "- run: exit 1\n- {run: sudo true, if: always()}",
    "- {run: 'true', shell: 'no-such-shell {0}'}",
    "- run: echo cannot connect to the database; exit 1"])
def test_the_first_step_that_fails_the_job_decides(root, runner, steps):
    assert runner.run(workflow_of(steps), status=1).job("main")["verdict"]["kind"] == "job"


def test_a_time_out(runner):
    assert verdict_of(runner, "sleep 600", "timeout-minutes: 0.01")["kind"] == "timeout"


def test_out_of_host_memory(root, runner):
    runner.configure(pool=[{"name": "cpu", "labels": ["cpu"], "gpus": 0, "memory": "64Mi"}])
    assert verdict_of(runner, HOG.format(200))["kind"] == "out_of_memory"


def test_a_full_disk(root, runner):
    runner.configure(pool=[{"name": "cpu", "labels": ["cpu"], "gpus": 0, "disk": "64Mi"}])
    assert verdict_of(runner, "head -c 100M /dev/zero > big")["kind"] == "disk_full"


def test_the_cgroup_counts_all_processes_together(root, runner):
    """What wait4() tells, which is all that there is without it, has only the largest."""
    if not os.path.isdir("/sys/fs/cgroup/memory"):
        pytest.skip("with version 2 alone the test sandbox has no controllers; see test_vm.py")
    runner.configure(pool=[{"name": "cpu", "processes": 20}])
    script = """python3 -c 'import os, signal
for made in range(40):
    read, write = os.pipe()
    if os.fork() == 0:
        kept = b"x" * ((made < 4) * 30 << 20); os.write(write, b"."); signal.pause()
    os.read(read, 1)'"""
    job = runner.run(workflow_of(f"- run: {json.dumps(script)}"), status=1).job("main")
    assert job["usage"]["peak_memory_bytes"] >= 120 << 20
    assert job["verdict"]["kind"] == "runner"
    assert "its limit on processes" in job["verdict"]["message"]


def test_an_agent_that_dies_is_the_runners_failure(runner, rendezvous):
    run = BackgroundRun.of_script(runner, rendezvous.gate("held"), label="cpu")
    rendezvous.wait_for("held")
    with open(f"/proc/{run.process.pid}/task/{run.process.pid}/children") as children:
        (agent,) = children.read().split()
    os.kill(int(agent), signal.SIGKILL)
    assert run.finish().job("main")["verdict"]["kind"] == "runner"


def test_a_job_that_succeeds_ends_with_its_cpu_and_ram(runner):
    done = runner.run(workflow_of(f"- run: {json.dumps(HOG.format(100))}"))
    job = done.job("main")
    assert job["verdict"] is None
    assert job["usage"]["cpu_seconds"] > 0 and job["usage"]["peak_memory_bytes"] >= 100 << 20
    assert "Usage: CPU time" in done.err and "peak RAM" in done.err


def test_gpu_use_and_the_hint_about_idle_gpus(runner, rendezvous):
    driver = nvidia_node(runner, interval="10ms")
    driver.set(0, used=GIB)
    run = BackgroundRun.of_script(runner, rendezvous.gate("job"), label="gpu-2")
    rendezvous.wait_for("job")
    driver.set(0, used=5 * GIB, busy=90)
    driver.wait_for_readings(0, 2)
    driver.set(0, used=GIB, busy=0)
    driver.wait_for_readings(1, 12)
    rendezvous.open("job")
    done = run.finish()
    busy, idle = done.job("main")["usage"]["gpus"]
    assert (busy["peak_memory_bytes"], busy["idle"]) == (4 * GIB, False)
    assert 0 < busy["busy_percent"] < 90
    assert (idle["peak_memory_bytes"], idle["busy_percent"], idle["idle"]) == (0, 0, True)
    assert f"GPU {driver.addresses[0]}: peak memory 4.0 GiB" in done.err
    assert "This job left 1 of its 2 GPUs idle" in done.err
