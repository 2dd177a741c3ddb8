"""`run:` steps: shells, environment, conditions and results."""

import json

import pytest

from fixtures.job import Journal, run_job


def test_shells_and_their_error_modes(runner):
    job = run_job(runner, r"""
        - run: false | true
        - {run: false | true, shell: bash, continue-on-error: true, id: piped}
        - {run: 'false; echo "> went on"', shell: sh, continue-on-error: true}
        - {run: 'import sys; print(">", sys.argv[0][-3:])', shell: python}
        - {run: '> the script itself', shell: 'cat {0}'}
        - {run: 'echo "> $1"', shell: 'bash {0} "two words"'}
        - run: echo "> ${{ steps.piped.outcome }} ${{ steps.piped.conclusion }}"
        """)
    assert job.said == [".py", "the script itself", "two words", "failure success"]


@pytest.mark.parametrize("step, message", [
    ("{run: exit 3}", "Process completed with exit code 3."),
    ("{run: kill -9 $$}", "Process completed with exit code 137."),
    ("{run: 'true', shell: 'nosuch {0}'}", "nosuch: command not found"),
    ("{run: 'true', shell: perl}", "{0}"),
    ("{run: 'true', working-directory: missing}", "/missing' does not exist"),
    ("{run: 'true', if: 'false', env: {A: \"${{ fromJSON('[') }}\"}}", "JSON"),
    ("{run: 'true', if: \"fromJSON('[')\", continue-on-error: true}", "JSON"),
])
def test_a_failed_step_says_why(runner, step, message):
    job = run_job(runner, f"- {step}", status=1)
    assert job.results == ["failure"]
    assert message in " ".join(job.annotations("error"))


def test_conditions_follow_the_jobs_status(runner):
    job = run_job(runner, """
        - {run: 'echo "> no"', if: failure(), id: early}
        - run: exit 1
        - run: echo "> no"
        - {run: 'echo "> no"', if: "1 == 1"}
        - {run: 'echo "> no"', if: cancelled()}
        - {run: 'echo "> ${{ job.status }} ${{ steps.early.outcome }}"', if: failure()}
        - {run: 'echo "> own env"', if: always() && env.A == 'b', env: {A: b}}
        """, status=1)
    assert job.said == ["failure skipped", "own env"]
    assert job.results == ["skipped", "failure", *["skipped"] * 3, "success", "success"]


def test_environment_precedence(runner):
    runner.configure(job={"env": {"A": "host", "B": "host", "C": "host", "D": "host"}})
    job = run_job(runner, """
        - run: printf 'C=file\\nD=file\\nGITHUB_JOB=file\\n' >> "$GITHUB_ENV"
        - run: echo "> $A $B $C $D [${{ env.A }}] $GITHUB_JOB ${{ env.GITHUB_JOB }} [$d]"
          env: {D: step}
        - run: echo "> $CI $GITHUB_ACTIONS [$GITHUB_TOKEN] [$OPERATOR_KEY] $RUNNER_OS"
        """, keys="env: {B: job, C: job, D: job}", env={"OPERATOR_KEY": "private"})
    assert job.said == ["host job file step [] main file []", "true true [] [] Linux"]


def test_path_entries_come_newest_first(runner):
    job = run_job(runner, r"""
        - run: printf '/a\n/b\n\n' >> "$GITHUB_PATH"
        - run: printf '/c\n/a\n' >> "$GITHUB_PATH"
        - run: echo "> $PATH"
          env: {PATH: /own}
        """)
    assert job.said == ["/a:/c:/b:/own"]


def test_defaults_and_working_directory(runner):
    job = run_job(runner, """
        - {run: mkdir sub, working-directory: ., shell: sh}
        - run: import os; print(">", os.path.relpath(os.getcwd(), os.environ["GITHUB_WORKSPACE"]))
        - {run: 'echo "> $PWD"', working-directory: /usr, shell: sh}
        """, keys="defaults: {run: {shell: python, working-directory: sub}}")
    assert job.said == ["sub", "/usr"]


def test_the_event_file_is_restored_for_each_step(runner, scratch):
    (scratch / "event.json").write_text(json.dumps({"answer": 42}))
    job = run_job(runner, """
        - run: rm -rf "$RUNNER_TEMP"
        - run: |
            echo ">$(grep -o ' "answer": 42' "$GITHUB_EVENT_PATH")"
        """, "--payload", scratch / "event.json")
    assert job.said == ['"answer": 42']


def test_names(runner):
    job = run_job(runner, """
        - {run: echo "v=late" >> "$GITHUB_OUTPUT", id: a, name: 'On ${{ runner.os }}'}
        - {run: 'true', name: '${{ steps.a.outputs.v }} ${{ secrets.S }}'}
        - run: |
            true first
            true second
        """, "--secret", "S=hunter2")
    assert [name for name, _ in job.steps] == [
        "Set up job", "On Linux", "late ***", "Run true first", "Complete job"]


def test_streams_keep_their_order_and_signals_are_default(runner):
    job = run_job(runner, """
        - run: |
            for n in 1 2 3; do echo "> out $n"; echo "> err $n" >&2; done
            yes | head -1 >/dev/null; echo "> ${PIPESTATUS[0]}"
            read -r line || echo "> no input"
        """)
    assert job.said == [f"{s} {n}" for n in "123" for s in ("out", "err")] + ["141", "no input"]


def test_survives_any_bytes_and_a_line_of_100_megabytes(runner):
    job = run_job(runner, r"""
        - run: printf '> a\xffb\0c\r> d\r\n> e'
        - run: head -c 100000000 /dev/zero | tr '\0' x; echo; echo '> after'
        """)
    assert job.said == ["a\ufffdb\ufffdc", "d", "e", "after"]
    assert sum(len(line) for line in job.lines if line.startswith("x")) == 100_000_000


def test_a_background_process_lives_on_and_ends_with_the_job(runner, rendezvous):
    job = run_job(runner, f"""
        - run: |
            (until [ -e go ]; do sleep 0.1; done; seq 100000; touch wrote
             exec setsid {rendezvous.gate("orphan")}) &
        - run: touch go; until [ -e wrote ]; do sleep 0.1; done; echo "> it could write"
        """)
    assert job.said == ["it could write"]
    assert "100000" not in job.lines
    assert any(line.startswith("Terminate orphan process") for line in job.lines)


def test_each_job_starts_clean(runner):
    steps = """
        - run: |
            for folder in . ~ "$RUNNER_TEMP" "${TMPDIR:-/tmp}" "$RUNNER_TOOL_CACHE"; do
              [ -e "$folder/mark" ] && echo "> kept" || echo "> new"
              echo more >> "$folder/mark"
            done
        """
    run_job(runner, steps)
    runner("run", ".github/workflows/ci.yml", cwd=runner.folder / "project1")
    assert Journal(runner).said == ["new"] * 5
    assert not list(runner.state.glob("jobs/*/tree"))


@pytest.mark.parametrize("keys, steps, failed", [
    ("container: ubuntu", "- {run: 'echo \"> ran\"', if: always()}", "Initialize containers"),
    ("services: {db: {image: redis}}", "- run: 'true'", "Initialize containers"),
    ("", "- uses: docker://alpine", "Pull alpine"),
])
def test_containers_fail_without_an_engine(runner, keys, steps, failed):
    runner.configure(containers={"engine": "none"})
    job = run_job(runner, steps, keys=keys, status=1)
    assert job.steps[1] == (failed, "failure")
    assert "no container engine" in job.annotations("error")[0]
    assert job.said == [], "no step falls back to the node"


def test_an_empty_image_means_no_container(runner):
    job = run_job(runner, "- run: 'true'", keys="container: {image: '${{ vars.NONE }}'}")
    assert job.results == ["success"]


def test_hooks_surround_the_job(runner, scratch):
    (scratch / "started.sh").write_text('echo "> start [$A]"; echo B=hook >> "$GITHUB_ENV"')
    (scratch / "completed.sh").write_text('echo "> end"; exit 1')
    runner.configure(job={"started_hook": scratch / "started.sh"})
    job = run_job(runner, '- {run: echo "> $A $B", name: own}', keys="env: {A: job}", status=1,
                  env={"ACTIONS_RUNNER_HOOK_JOB_COMPLETED": str(scratch / "completed.sh")})
    assert job.said == ["start []", "job hook", "end"]
    assert job.steps[1:-1] == [
        ("Set up runner", "success"), ("own", "success"), ("Complete runner", "failure")]
