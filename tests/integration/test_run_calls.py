"""`run` with reusable workflows."""

import json

import pytest

from fixtures.support import NOWHERE

FOLDER = ".github/workflows/"
ECHO = """
    on:
      workflow_call:
        inputs:
          count: {type: number, required: true}
          flag: {type: boolean, default: true}
        secrets:
          key: {required: false}
        outputs:
          inputs: {value: "${{ jobs.inner.outputs.inputs }}"}
          job: {value: "${{ jobs.inner.outputs.job }}"}
    jobs:
      inner:
        runs-on: cpu
        outputs:
          inputs: ${{ toJSON(inputs.count) }} ${{ toJSON(inputs.flag) }} ${{ env.OUTER }}
          job: ${{ toJSON(job) }}
          secrets: ${{ secrets.key == 'one-secret' }} ${{ secrets.other == 'two-secret' }}
        steps: [run: "true"]
    """


def test_calls_nest_in_a_matrix_and_pass_typed_inputs_and_outputs(runner):
    output = runner.run("""
        on: push
        env: {OUTER: leaked}
        jobs:
          call:
            strategy: {matrix: {count: [1, 2]}}
            uses: ./.github/workflows/middle.yml
            with: {count: "${{ matrix.count }}"}
        """, files={FOLDER + "echo.yml": ECHO, FOLDER + "middle.yml": """
        on:
          workflow_call:
            inputs: {count: {type: number}}
            outputs: {seen: {value: "${{ jobs.middle.outputs.inputs }}"}}
        jobs:
          middle: {uses: ./.github/workflows/echo.yml, with: {count: "${{ inputs.count }}"}}
        """})
    assert [(job["id"], job["name"]) for job in output.json["jobs"][3:]] == [
        ("call", "call (2)"), ("call/middle", "call (2) / middle"),
        ("call/middle/inner", "call (2) / middle / inner")]
    assert output.job("call (1)")["outputs"] == {"seen": "1 true "}
    assert output.job("call (2)")["outputs"] == {"seen": "2 true "}
    job = json.loads(output.job("call/middle")["outputs"]["job"])
    assert job["workflow_ref"] == f"local/project1/{FOLDER}echo.yml@refs/heads/main"


@pytest.mark.parametrize("secrets, seen", [
    ("", "false false"),
    ("secrets: inherit", "true true"),
    ("secrets: {key: '${{ secrets.KEY }}'}", "true false"),
])
def test_a_callee_gets_only_the_secrets_that_are_passed(runner, secrets, seen):
    workflow = f"""
        on: push
        jobs:
          call:
            uses: ./.github/workflows/echo.yml
            with: {{count: 1}}
            {secrets}
        """
    output = runner.run(workflow, "--secret=KEY=one-secret", "--secret=OTHER=two-secret",
                        files={FOLDER + "echo.yml": ECHO})
    assert output.job("call/inner")["outputs"]["secrets"] == seen


def test_an_error_in_passing_a_secret_quotes_none_of_it(runner):
    output = runner.run("""
        on: push
        jobs:
          call:
            uses: ./.github/workflows/echo.yml
            with: {count: 1}
            secrets: {key: "${{ format(secrets.KEY) }}"}
        """, "--secret=KEY={hunter2", files={FOLDER + "echo.yml": ECHO}, status=1)
    assert "cannot evaluate 'secrets'" in output.job("call")["reason"]
    assert "hunter2" not in output.out + output.err


def test_a_call_has_the_result_of_its_jobs(runner):
    output = runner.run("""
        on: push
        jobs:
          call: {uses: ./.github/workflows/fails.yml}
          after: {needs: call, if: failure(), runs-on: cpu, steps: [run: "true"]}
        """, files={FOLDER + "fails.yml": """
        on: workflow_call
        jobs:
          good: {runs-on: cpu, steps: [run: "true"]}
          bad: {needs: good, runs-on: cpu, steps: [run: exit 1]}
        """}, status=1)
    assert {job["id"]: job["result"] for job in output.json["jobs"]} == {
        "call": "failure", "call/good": "success", "call/bad": "failure", "after": "success"}


def chain(length):
    call = "on: workflow_call\njobs:\n  a: {uses: ./.github/workflows/%d.yml}\n"
    return {f"{FOLDER}{level}.yml": call % (level + 1) for level in range(length)}


@pytest.mark.parametrize("uses, files, message", [
    ("./.github/workflows/gone.yml", {}, "no file .github/workflows/gone.yml"),
    ("./.github/workflows/ci.yml", {}, "ci.yml"),
    ("./.github/workflows/0.yml", chain(12), "10"),
    ("owner/name/.github/workflows/x.yml@v1", {}, NOWHERE),
])
def test_a_call_that_cannot_be_loaded_starts_no_job(runner, rendezvous, uses, files, message):
    output = runner.run(f"""
        on: [push, workflow_call]
        jobs:
          first:
            runs-on: cpu
            steps:
              - run: {rendezvous.signal("ran")}
          call: {{needs: first, uses: "{uses}"}}
        """, files=files, status=2)
    assert message in output.err
    assert not rendezvous.arrivals("ran")
