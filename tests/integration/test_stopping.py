"""Cancels and time limits, and what they do to a step's processes."""

import os
import signal
import socket

import pytest

from fixtures.job import Journal, run_job, start_job
from fixtures.support import PATIENCE, wait_until


@pytest.fixture(autouse=True)
def short_grace(runner):
    runner.configure(job={"stop_grace": "1500ms"})


def cancel(runner, process):
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 1
    return Journal(runner)


def test_a_cancel_stops_every_process_before_the_next_step(runner, rendezvous):
    process = start_job(runner, f"""
        - run: |
            (setsid {rendezvous.gate("held")} >/dev/null 2>&1 &)
            {rendezvous.gate("held")} &
            {rendezvous.gate("held")}
        - run: echo "> no"
        - {{run: 'echo "> no"', if: failure()}}
        - if: cancelled()
          run: |
            {rendezvous.gate("next", "${{ job.status }}")}
        """)
    rendezvous.wait_for("held", 3)
    process.send_signal(signal.SIGINT)
    assert rendezvous.wait_for("next") == ["cancelled"]
    wait_until(lambda: rendezvous.waiting("held") == 0, "the step's processes to be gone")
    rendezvous.open("next")
    assert process.wait(PATIENCE) == 1
    job = Journal(runner)
    assert job.results == ["cancelled", "skipped", "skipped", "success"]
    assert job.ending["result"] == "cancelled"


def test_signals_come_in_order_and_end_with_kill(runner, rendezvous):
    process = start_job(runner, f"""
        - run: |
            trap 'echo "> INT"' INT; trap 'echo "> TERM"' TERM
            {rendezvous.signal("ready")} || true
            while true; do sleep 0.05 || true; done
        """)
    rendezvous.wait_for("ready")
    assert cancel(runner, process).said == ["INT", "TERM"]


def test_a_step_that_always_runs_is_left_to_finish(runner, rendezvous):
    process = start_job(runner, f"""
        - background: true
          run: |
            {rendezvous.gate("witness")}
        - if: always()
          run: |
            {rendezvous.gate("always")}; echo "> finished"
        """)
    rendezvous.wait_for("always")
    rendezvous.wait_for("witness")
    process.send_signal(signal.SIGINT)
    wait_until(lambda: rendezvous.waiting("witness") == 0, "the cancel to reach the job")
    rendezvous.open("always")
    assert process.wait(PATIENCE) == 1
    assert Journal(runner).said == ["finished"]


def test_the_post_stage_of_a_background_step_is_left_to_finish(runner, rendezvous):
    # The cancel shows as a signal that is pending for the script's grandparent.
    process = start_job(runner, "- {uses: $/a, background: true}", files={
        "a/action.yml": "runs: {using: node20, main: main.js, post: post.js}", "a/main.js": "",
        "a/post.js": """require('child_process').execFileSync(
            'bash', [`${__dirname}/post.sh`, process.ppid], {stdio: 'inherit'});""",
        "a/post.sh": f"""
            {rendezvous.signal("post")}
            until grep -q '^ShdPnd:.*[1-9a-f]' /proc/$1/status; do sleep 0.05; done
            sleep 0.5; echo "> finished"
            """})
    rendezvous.wait_for("post")
    assert cancel(runner, process).said == ["finished"]


def test_a_cancelled_job_is_killed_after_the_cancel_timeout(runner, rendezvous):
    runner.configure(job={"cancel_timeout": "1s"})
    process = start_job(runner, f"- if: always()\n  run: |\n    {rendezvous.gate('stuck')}")
    rendezvous.wait_for("stuck")
    assert cancel(runner, process).ending["result"] == "cancelled"
    wait_until(lambda: rendezvous.waiting("stuck") == 0, "the step to be gone")


def test_a_composite_action_still_cleans_up(runner, rendezvous):
    action = f"""
        runs:
          using: composite
          steps:
            - shell: bash
              run: |
                {rendezvous.gate("inner")}
            - {{shell: bash, run: 'echo "> no"'}}
            - {{shell: bash, run: 'echo "> cleaned"', if: always()}}
        """
    process = start_job(runner, "- uses: actions/checkout@v4\n- uses: ./a",
                        files={"a/action.yml": action})
    rendezvous.wait_for("inner")
    job = cancel(runner, process)
    assert job.said == ["cleaned"]
    assert job.results == ["success", "cancelled", "success"]


def test_the_jobs_time_limit_cancels_it(runner):
    job = run_job(runner, "- run: sleep 600\n- {run: 'echo \"> after\"', if: cancelled()}",
                  keys="timeout-minutes: 0.02", status=1)
    assert job.said == ["after"]
    assert "exceeded the maximum execution time" in job.annotations("error")[-1]


def test_a_steps_time_limit_is_a_failure_in_whole_minutes(runner):
    job = run_job(runner, """
        - {run: sleep 1, timeout-minutes: 0.001}
        - {run: sleep 600, timeout-minutes: 1, name: slow, continue-on-error: true, id: a}
        - run: echo "> ${{ steps.a.outcome }}"
        """)
    assert job.said == ["failure"]
    assert job.annotations("error") == ["The action 'slow' has timed out after 1 minutes."]


def test_a_killed_agent_fails_its_job_and_leaves_no_process(runner, rendezvous):
    process = start_job(runner, f"- run: |\n    setsid {rendezvous.gate('held')}")
    rendezvous.wait_for("held")
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        (agent,) = children.read().split()
    os.kill(int(agent), signal.SIGKILL)
    assert process.wait(PATIENCE) == 1
    assert "ended unexpectedly" in Journal(runner).annotations("error")[0]
    wait_until(lambda: rendezvous.waiting("held") == 0, "the step to be gone")


def test_the_jobs_socket_takes_a_stop_and_passes_over_what_it_does_not_know(runner, rendezvous):
    process = start_job(runner, f"""
        - run: |
            {rendezvous.gate("held")}
        - {{run: 'true', if: cancelled()}}
        """)
    rendezvous.wait_for("held")
    folder = os.open(runner.state / "jobs/1", os.O_PATH)
    path = f"/proc/self/fd/{folder}/supervisor"
    assert os.stat(path).st_mode & 0o777 == 0o600
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as node:
        node.connect(path)
        for message in b'{"new": true}', b'{"stop": "new"}', b'{"stop": "cancel"}':
            node.send(message)
        assert process.wait(PATIENCE) == 1
    os.close(folder)
    assert Journal(runner).results == ["cancelled", "success"]
