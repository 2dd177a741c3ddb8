"""Time limits, parking and `attach`."""

import contextlib
import os
import subprocess

import pytest

from fixtures.compute import ComputingGpus
from fixtures.engine import BUSYBOX, on_engines
from fixtures.job import Journal, start_job, workflow_of
from fixtures.neighbours import small_ext4
from fixtures.runner import WORKFLOW
from fixtures.ssh import Terminal, job_lines, wait_for_text
from fixtures.support import PATIENCE, wait_until

NEXT = '- run: echo "> got $GPU_RUNNER_GPU_COUNT"'


@pytest.mark.parametrize("limit, reason", [("connect_timeout", "Nobody came"),
                                           ("idle_timeout", "It was idle"),
                                           ("time_limit", "Its time is up")])
def test_a_time_out_frees_the_gpus(node, debug_job, alice, limit, reason):
    node.configure(debug={limit: "2s", "park_for": "0s"})
    first = debug_job("- run: exit 1", label="gpu-8")
    session = alice.join(node)
    second = start_job(node, NEXT, label="gpu-8", stdout=subprocess.DEVNULL)
    if limit == "idle_timeout":
        session.run("sleep 1000", status=None)
    assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (1, 0)
    assert any(reason in line for line in job_lines(node))
    assert "> got 8" in job_lines(node, 2)


def test_attach_enters_a_running_job(runner, root):
    process = start_job(runner, """
        - env: {OWN: mine}
          run: id -u >user; echo "> started"; until [ -e go ]; do sleep 0.1; done
        """, stdout=subprocess.DEVNULL)
    wait_until(lambda: "> started" in job_lines(runner), "the step")
    assert runner("attach", "1", "--", "echo $OWN; id -u | cmp - user").out == "mine\n"
    assert runner("attach", "main", "--", "printf", "%s|", "a b", "'").out == "a b|'|"
    assert "waits for nobody" in runner("attach", "1", "--", "gpu-runner retry", status=1).out
    terminal = Terminal(runner.command_line("attach", "1"), env=runner.env)
    assert terminal.ask("stty size") == "24 100"
    terminal.type("touch go\n")
    terminal.expect("The job has ended")
    assert (process.wait(PATIENCE), terminal.process.wait(PATIENCE)) == (0, 0)
    terminal.close()
    assert "Someone entered" in Journal(runner).annotations("warning")[0]
    assert "neither running nor parked" in runner("attach", "1", status=1).err


def test_a_parked_job_reopens_without_its_secrets(node, root, gitea, alice):
    node.configure(pool=[{"name": "gpu", "gpus": 8, "debug_on_failure": True}],
                   debug={"authorized_keys": alice.public_key, "park_after": "0s"},
                   gitea={"glance_interval": "200ms"})
    node.register(gitea)
    node.serve()
    repository = gitea.repository()
    repository.set_secret("KEY", "correct-horse")
    repository.commit({WORKFLOW: workflow_of("""
        - uses: actions/checkout@v4
        - run: mkdir build; echo built >build/result; grep -q AUTHORIZATION..basic .git/config
        - name: Test
          working-directory: build
          env: {PLAIN: kept, KEY: "${{ secrets.KEY }}"}
          run: echo "${{ secrets.KEY }}" >/dev/null; exit 7
        """, label="gpu")})
    alice.join(node)
    waiting = gitea.repository({WORKFLOW: workflow_of(NEXT, label="gpu")})
    assert (repository.result("main"), waiting.result("main")) == ("failure", "success")
    assert any(line.endswith("gpu-runner attach 1") for line in repository.log("main"))

    kept = b"".join(file.read_bytes() for file in (node.state / "parked/1").iterdir())
    assert b"correct-horse" not in kept and b"AUTHORIZATION: basic" not in kept
    seen = node("attach", "1", "--", """
        echo $(cat result) $PLAIN ${KEY-gone} $GPU_RUNNER_GPU_COUNT $(git log -1 --format=%s)
        touch result && git fsck && gpu-runner status""").out
    assert seen.startswith("built kept gone 8 Edit\n")
    assert "Failed step  Test" in seen and "Exit status  7" in seen
    assert "> got 8" in job_lines(node, 2)


def park(node, debug_job, alice, size=0, **options):
    first = debug_job(f"- run: head -c {size} /dev/urandom >model; echo built >result; exit 1",
                      label="gpu-8", **options)
    alice.join(node)
    second = start_job(node, NEXT, label="gpu-8", stdout=subprocess.DEVNULL)
    assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (1, 0)
    wait_for_text(node, "The workspace is parked")


@on_engines("docker26")
def test_a_parked_container_job_reopens_in_its_image(runner, engine, gpu_nodes, debug_job, alice):
    gpu_nodes.amd(1)
    runner.configure(pool=[{"name": "gpu-8", "gpus": 1}], debug={"park_after": "0s"})
    park(runner, debug_job, alice, keys=f"container: {{image: {BUSYBOX}, options: --user app}}")
    assert runner("attach", "1", "--", "echo $(cat result) $PWD $(id -u)").out == (
        "built /__w/project1/project1 1234\n")


def test_a_parked_workspace_goes_when_its_time_is_up(node, debug_job, alice):
    node.configure(debug={"park_after": "0s", "park_for": "1s"})
    park(node, debug_job, alice)
    wait_until(lambda: node("gc") and not (node.state / "parked/1").exists(), "its removal")
    assert "neither running nor parked" in node("attach", "1", status=1).err


def fail_to_park(node, debug_job, megabytes):
    """Gives the log of the job, which is the newest but one."""
    number = len(list(node.state.glob("jobs/*"))) + 1
    first = debug_job(f"- run: head -c {megabytes}M /dev/urandom >model; exit 1", label="gpu-8")
    wait_for_text(node, "Debug session", number)
    second = start_job(node, NEXT, label="gpu-8", stdout=subprocess.DEVNULL)
    assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (1, 0)
    assert not (node.state / f"parked/{number}").exists()
    return "\n".join(job_lines(node, number))


def test_all_parked_workspaces_together_have_a_cap(node, debug_job, alice):
    node.configure(debug={"park_after": "0s", "max_parked": "3Mi"})
    park(node, debug_job, alice, size="2M")
    assert "more than debug.max_parked (3.0 MiB)" in fail_to_park(node, debug_job, 2)
    assert node("attach", "1", "--", "cat result").out == "built\n"


@pytest.mark.parametrize("cap, reason", [("0", "more than debug.max_parked"),
                                         ("1Gi", "it would leave other jobs less than")])
def test_parking_does_not_fill_the_disk(root, node, make_runner, debug_job, cap, reason):
    node.configure(debug={"park_after": "0s", "max_parked": cap})
    with small_ext4(node.state, 64, 2000):
        log = fail_to_park(node, debug_job, 32)
        make_runner.close_all()
    assert reason in log and "Verdict: the job's own failure" in log


def test_a_selftest_tries_each_free_gpu_and_parks_no_session(runner, gpu_nodes, debug_job, alice):
    # Each job takes every CPU, so those of the selftest would wait for each other.
    runner.configure(pool=[{"name": "gpu", "gpus": 1, "cpus": len(os.sched_getaffinity(0))}],
                     node={"host_cpus": 0}, debug={"park_after": "0s"})
    with contextlib.closing(ComputingGpus(runner, gpu_nodes, "nvidia", count=3)):
        job = debug_job("- run: exit 1", label="gpu")
        session = alice.join(runner)
        assert "2 of 3 GPUs" in runner("selftest").out
        assert job.poll() is None
        session.run("gpu-runner abort", status=None)
        assert job.wait(PATIENCE) == 1
