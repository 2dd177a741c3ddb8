"""retry, continue, abort and extend; and action-tmate."""

import subprocess

import pytest

from fixtures.job import Journal, start_job
from fixtures.ssh import wait_for_text
from fixtures.support import PATIENCE

STEPS = """
    - id: test
      run: |
        echo "> trying"
        test -e fixed || exit 7
        echo answer=42 >>"$GITHUB_OUTPUT"
    - run: echo "> got ${{ steps.test.outputs.answer }}"
    - if: always()
      run: echo "> always"
    """


@pytest.mark.parametrize("retry_passes", [False, True])
def test_a_fix_and_retry_finish_the_job(runner, debug_job, alice, retry_passes):
    runner.configure(debug={"retry_passes": retry_passes})
    process = debug_job(STEPS)
    session = alice.join(runner)
    again = session.run("gpu-runner retry", status=1).stdout
    assert again == "> trying\nThe step has failed again, with exit status 7.\n"
    assert "has passed" in session.says("touch fixed && gpu-runner retry")
    assert process.wait(PATIENCE) == (0 if retry_passes else 1)
    job = Journal(runner)
    assert job.said == ["trying"] * 3 + ["got 42", "always"]
    assert job.results == ["success"] * 3
    level = "warning" if retry_passes else "error"
    assert any("passed only after someone entered" in each for each in job.annotations(level))


@pytest.mark.parametrize("verb, said", [("continue", ["always"]), ("abort", [])])
def test_continue_and_abort(runner, debug_job, alice, verb, said):
    process = debug_job(STEPS)
    alice.join(runner).run(f"gpu-runner {verb}")
    assert process.wait(PATIENCE) == 1
    assert Journal(runner).said == ["trying", *said]


def test_a_composite_action_opens_where_its_step_failed(runner, debug_job, alice):
    process = debug_job("""
        - uses: actions/checkout@v4
        - {run: exit 1, continue-on-error: true}
        - uses: ./own
        """, files={"own/action.yml": """
        runs:
          using: composite
          steps: [{run: test -e fixed, shell: sh, working-directory: own, env: {INNER: here}}]
        """})
    assert "here own" in alice.join(runner).says(
        "echo $INNER ${PWD##*/}; touch fixed; gpu-runner retry")
    assert process.wait(PATIENCE) == 1
    assert Journal(runner).results[:3] == ["success"] * 3


ENDLESS_RETRY = """
    - run: test -e fixed || exit 7; echo "> again"; sleep 1000
    - if: always()
      run: echo "> always"
    """


def test_a_retry_ends_with_the_time_limit(runner, debug_job, alice):
    runner.configure(debug={"time_limit": "10s"})
    process = debug_job(ENDLESS_RETRY)
    done = alice.join(runner).run("touch fixed; gpu-runner retry", status=1)
    assert "The step was stopped. Its time is up." in done.stdout
    assert process.wait(PATIENCE) == 1
    assert Journal(runner).results[:2] == ["failure", "success"]


def test_commands_are_obeyed_during_a_retry(runner, debug_job, alice):
    process = debug_job(ENDLESS_RETRY)
    session = alice.join(runner)
    session.run("touch fixed; gpu-runner retry >/dev/null 2>&1 &")
    wait_for_text(runner, "> again")
    assert "running already" in session.run("gpu-runner retry", status=1).stdout
    assert session.says("gpu-runner extend").startswith("Time left: 1h")
    session.run("gpu-runner abort")
    assert process.wait(PATIENCE) == 1
    assert Journal(runner).said == ["again"]


def test_extend_stays_within_the_limit(runner, debug_job, alice):
    runner.configure(debug={"time_limit": "10m", "extended_limit": "1h"})
    process = debug_job(STEPS)
    session = alice.join(runner)
    assert session.says("gpu-runner extend").startswith("Time left: 3")
    assert "debug.extended_limit" in session.says("gpu-runner extend 600")
    session.run("gpu-runner extend", status=1)
    session.run("gpu-runner extend soon", status=2)
    assert "usage" in session.run("gpu-runner", status=2).stderr
    session.run("gpu-runner continue")
    assert process.wait(PATIENCE) == 1


def start_tmate(runner, alice, steps):
    return start_job(runner, steps, "--debug-key", alice.public_key, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("ending", ["touch continue", "gpu-runner continue"])
def test_tmate_waits_and_then_succeeds(runner, alice, ending):
    process = start_tmate(runner, alice, """
        - uses: mxschmitt/action-tmate@v3
          env: {OWN: mine}
          with: {limit-access-to-actor: false, sudo: false}
        - run: echo "> after"
        """)
    assert alice.join(runner).says(f"echo $OWN; {ending} >/dev/null") == "mine"
    assert process.wait(PATIENCE) == 0
    job = Journal(runner)
    assert job.said == ["after"]
    assert job.annotations("warning") == [
        "Someone entered this job through a debug shell, and may have changed its files."]


def test_abort_fails_the_job_although_the_tmate_step_may_fail(runner, alice):
    process = start_tmate(runner, alice, """
        - {uses: mxschmitt/action-tmate@v3, continue-on-error: true}
        - run: echo "> tested"
        """)
    alice.join(runner).run("gpu-runner abort")
    assert process.wait(PATIENCE) == 1
    assert Journal(runner).said == []


def test_detached_tmate_lets_the_job_go_on_and_waits_at_its_end(runner, alice):
    process = start_tmate(runner, alice, """
        - id: tmate
          uses: mxschmitt/action-tmate@0123456789012345678901234567890123456789
          with: {detached: true}
        - env: {COMMAND: "${{ steps.tmate.outputs.ssh-command }}"}
          run: echo "> running"; until [ -e go ]; do sleep 0.1; done
        """)
    session = alice.join(runner)
    wait_for_text(runner, "> running")
    assert session.says("echo $COMMAND; touch go") == session.announced
    wait_for_text(runner, "Debug session: connect within")
    session.run("gpu-runner continue")
    assert process.wait(PATIENCE) == 0


def test_tmate_that_nobody_enters_is_no_failure(runner, alice):
    process = start_tmate(runner, alice, """
        - uses: mxschmitt/action-tmate/detached@v3
          with: {connect-timeout-seconds: 1}
        """)
    assert process.wait(PATIENCE) == 0
    job = Journal(runner)
    assert any("Nobody came within 1" in line for line in job.lines)
    assert job.annotations("warning") == []
