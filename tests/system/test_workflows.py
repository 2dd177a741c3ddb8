"""What Gitea leaves to the runner: conditions, inputs, actions and calls; and what it shows."""

import pytest

from fixtures.runner import WORKFLOW
from fixtures.support import wait_until

pytestmark = pytest.mark.usefixtures("daemon")


def test_needs_outputs_and_conditions(gitea):
    repository = gitea.repository()
    repository.set_variable("CHANNEL", "beta")
    repository.commit({WORKFLOW: """
        on: push
        jobs:
          version:
            runs-on: cpu
            outputs:
              number: ${{ steps.v.outputs.number }}
            steps:
              - id: v
                run: echo number=1.2 >>"$GITHUB_OUTPUT"
          broken:
            runs-on: cpu
            steps:
              - run: exit 3
          release:
            needs: version
            runs-on: gpu
            steps:
              - run: echo "${{ needs.version.outputs.number }}-${{ vars.CHANNEL }}"
              - run: echo "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY by $GITHUB_TRIGGERING_ACTOR"
          implied-success:
            needs: broken
            if: github.event_name == 'push'
            runs-on: gpu
            steps:
              - run: echo must not run
          rescue:
            needs: [version, broken]
            if: failure()
            runs-on: cpu
            steps:
              - run: echo "broken is a ${{ needs.broken.result }}"
        """})

    names = ("version", "broken", "release", "implied-success", "rescue")
    assert [repository.result(name) for name in names] == [
        "success", "failure", "success", "skipped", "success"]
    assert {"1.2-beta", f"{repository.url} by ci"} <= set(repository.log("release"))
    assert "broken is a failure" in repository.log("rescue")
    assert "must not run" not in repository.log("implied-success")


def test_a_skipped_job_never_reaches_the_node(daemon, gitea):
    repository = gitea.repository({WORKFLOW: """
        on: push
        jobs:
          never:
            if: false
            runs-on: gpu-8
            steps:
              - run: echo
        """})

    assert repository.result("never") == "skipped"
    assert repository.log("never")[-1] == "Result: skipped"
    assert not list(daemon.state.glob("jobs/*/journal*"))


def test_steps_show_their_states_and_lines_live(gitea, rendezvous):
    repository = gitea.repository({WORKFLOW: f"""
        on: push
        jobs:
          job:
            runs-on: cpu
            steps:
              - run: echo one
              - run: echo skipped
                if: false
              - run: echo two; {rendezvous.gate("hold")}; exit 1
              - run: echo three
                if: always()
        """})

    def statuses():
        return [step["status"] for step in repository.steps("job")[1:-1]]

    wait_until(lambda: "two" in repository.log("job"), "the live log")
    wait_until(lambda: statuses() == ["success", "skipped", "running", "waiting"], "live states")
    rendezvous.open("hold")

    assert repository.result("job") == "failure"
    assert statuses() == ["success", "skipped", "failure", "success"]
    steps = repository.steps("job")
    words = [[line for line in step["lines"] if line in ("one", "two", "three")] for step in steps]
    assert words == [[], ["one"], [], ["two"], ["three"], []]
    assert [line for step in steps for line in step["lines"]] == repository.log("job")


def test_dispatch_inputs_have_their_types(gitea):
    repository = gitea.repository({WORKFLOW: """
        on:
          workflow_dispatch:
            inputs:
              gpus: {type: number, default: 1}
              debug: {type: boolean, default: false}
        jobs:
          job:
            runs-on: gpu-${{ inputs.gpus }}
            timeout-minutes: 5
            steps:
              - run: echo "got $GPU_RUNNER_GPU_COUNT ${{ inputs.debug && 'loud' || 'quiet' }}"
        """})
    repository.dispatch("ci.yml", {"gpus": "2"})

    assert repository.result("job") == "success"
    assert "got 2 quiet" in repository.log("job")


def test_actions_from_another_repository(gitea):
    actions = gitea.repository(private=False, files={
        "greet/action.yml": """
            inputs:
              who: {required: true}
            outputs:
              text:
                value: ${{ steps.make.outputs.text }}
            runs:
              using: composite
              steps:
                - id: make
                  run: echo "text=hello ${{ inputs.who }}" >>"$GITHUB_OUTPUT"
                  shell: bash
            """,
        "action.yml": """
            inputs:
              text: {required: true}
            runs: {using: node20, main: main.js, post: post.js}
            """,
        "main.js": """
            console.log(process.env.INPUT_TEXT.toUpperCase());
            console.log(`runtime ${process.env.ACTIONS_RUNTIME_TOKEN}`);
            require('fs').appendFileSync(process.env.GITHUB_STATE, 'kept=yes\\n');
            """,
        "post.js": "console.log(`post ${process.env.STATE_kept}`);"})
    actions.tag("v1")
    repository = gitea.repository({WORKFLOW: f"""
        on: push
        jobs:
          job:
            runs-on: gpu
            steps:
              - id: greet
                uses: {actions.full_name}/greet@v1
                with: {{who: world}}
              - uses: {actions.url}@main
                with:
                  text: ${{{{ steps.greet.outputs.text }}}}
              - run: echo "script sees [$ACTIONS_RUNTIME_TOKEN]"
        """})

    assert repository.result("job") == "success", repository.log("job")
    expected = ["HELLO WORLD", "runtime ***", "script sees []", "post yes"]
    assert [line for line in repository.log("job") if line in expected] == expected


CALLED = """
    on:
      workflow_call:
        inputs:
          gpus: {type: number, required: true}
        secrets:
          KEY: {required: true}
        outputs:
          count:
            value: ${{ jobs.train.outputs.count }}
    jobs:
      prepare:
        runs-on: cpu
        steps:
          - run: echo "key ${{ secrets.KEY }}"
      train:
        needs: prepare
        runs-on: gpu-${{ inputs.gpus }}
        outputs:
          count: ${{ steps.count.outputs.count }}
        steps:
          - id: count
            run: echo "count=$GPU_RUNNER_GPU_COUNT" | tee -a "$GITHUB_OUTPUT"
      never:
        if: false
        runs-on: cpu
        steps:
          - run: exit 1
    """


@pytest.mark.parametrize("where", ["local", "remote"])
def test_a_reusable_workflow_runs_inside_its_callers_task(gitea, where):
    path = ".github/workflows/called.yml"
    repository = gitea.repository()
    repository.set_secret("KEY", "correct-horse-battery")
    if where == "local":
        files, uses = {path: CALLED}, f"./{path}"
    else:
        library = gitea.repository({path: CALLED}, private=False)
        files, uses = {}, f"{library.full_name}/{path}@main"
    repository.commit({**files, WORKFLOW: f"""
        on: push
        jobs:
          call:
            uses: {uses}
            with: {{gpus: 4}}
            secrets: inherit
          after:
            needs: call
            runs-on: cpu
            steps:
              - run: echo "had ${{{{ needs.call.outputs.count }}}}"
        """})

    assert repository.result("call") == "success", repository.log("call")
    log = repository.log("call")
    assert log.index("key ***") < log.index("count=4")
    assert any(line.startswith("==> call / never: skipped") for line in log)
    assert repository.result("after") == "success"
    assert "had 4" in repository.log("after")


def test_a_task_that_cannot_run_fails_with_the_reason_in_its_log(gitea):
    repository = gitea.repository({
        ".github/workflows/elsewhere.yml": """
            on: workflow_call
            jobs:
              inner:
                runs-on: h100
                steps:
                  - run: echo
            """,
        WORKFLOW: """
            on: push
            jobs:
              bad-expression:
                runs-on: gpu-8
                steps:
                  - run: echo ${{ nonsense(1) }}
              missing-file:
                uses: ./.github/workflows/missing.yml
              no-pool:
                uses: ./.github/workflows/elsewhere.yml
              fine:
                runs-on: gpu-8
                steps:
                  - run: echo
            """})

    for name, reason in [("bad-expression", "nonsense"), ("missing-file", "missing.yml"),
                         ("no-pool", "mi300x-2gpu")]:
        assert repository.result(name) == "failure"
        assert reason in "\n".join(repository.log(name))
    assert repository.result("fine") == "success"
