"""Local composite and JavaScript actions. Remote ones are in tests/system."""

import shutil

import pytest

from fixtures.job import run_job
from fixtures.toolkit import toolkit_files

CHECKOUT = "- uses: actions/checkout@v4\n"


def composite(steps, keys=""):
    listed = "".join(f"    - {step}\n" for step in steps)
    return f"{keys}\nruns:\n  using: composite\n  steps:\n{listed}"


def test_a_javascript_action_on_the_real_toolkit(runner):
    files = {**toolkit_files(), "a/action.yml": """
        inputs:
          who-to greet: {default: '${{ runner.os }}'}
          old: {deprecationMessage: gone}
        runs: {using: node20, main: main.js, post: post.js}
        """, "a/main.js": """
        const core = require('@actions/core');
        const exec = require('@actions/exec');
        (async () => {
          const who = core.getInput('who-to greet');
          const {stdout} = await exec.getExecOutput('echo', ['hello', who], {silent: true});
          core.setOutput('greeting', stdout.trim());
          core.exportVariable('LINES', 'a\\nb');
          core.addPath('/from/action');
          core.saveState('who', who);
          core.setSecret('made' + 'up');
          core.info('> made' + 'up');
          core.notice('note', {title: 'a: b, c'});
          await core.summary.addHeading(who).write();
        })();
        """, "a/post.js": "console.log('> post', require('@actions/core').getState('who'));"}
    job = run_job(runner, CHECKOUT + """\
- {uses: ./a, id: first}
- {uses: ./a, with: {WHO-TO GREET: you, old: 1, extra: 2}}
- run: echo "> ${{ steps.first.outputs.greeting }}," $LINES ${PATH%%:*} "[$STATE_who]"; exit 1
""", files=files, status=1)
    assert job.said == ["***", "***", "hello Linux, a b /from/action []", "post you", "post Linux"]
    assert [each["markdown"] for each in job.events("summary")] == [
        "<h1>Linux</h1>\n", "<h1>you</h1>\n"]
    assert "a: b, c" in [each["title"] for each in job.events("annotation")]
    warnings = " ".join(job.annotations("warning"))
    assert "Input 'old' has been deprecated with message: gone" in warnings
    assert "Unexpected input(s) 'extra'" in warnings
    assert [event["step"] for event in job.events("step_started")] == [1, 2, 3, 4, 5, 8, 9, 10, 11]


def test_pre_and_post_conditions(runner):
    files = {"a/action.yml": """
        runs: {using: node20, pre: stage.js, main: stage.js, post: stage.js, post-if: success()}
        """, "a/stage.js": """
        const count = Number(process.env.STATE_count || 0) + 1;
        console.log(`> stage ${count}\\n::save-state name=count::${count}`);
        """}
    # "$/" names the workflow's repository as a remote action does, so its pre stage runs.
    assert run_job(runner, "- uses: $/a", files=files).said == ["stage 1", "stage 2", "stage 3"]
    job = run_job(runner, "- run: exit 1\n- uses: $/a", files=files, status=1)
    assert job.results == ["success", "failure", "skipped", "skipped"]
    job = run_job(runner, CHECKOUT + "- uses: ./a", files=files)
    assert job.said == ["stage 1", "stage 2"]
    assert any("`pre` execution is not supported" in each for each in job.annotations("warning"))


def test_a_composite_has_its_own_inputs_steps_and_status(runner):
    files = {"outer/action.yml": composite([
        "{id: a, uses: ./inner, with: {n: '${{ inputs.n }}1'}}",
        "{shell: sh, run: 'echo E=file >> $GITHUB_ENV; echo F=file >> $GITHUB_ENV'}",
        "{shell: sh, run: 'echo \"> $E $F [$INPUT_N] ${GITHUB_ACTION_PATH##*/}\"; exit 1'}",
        "{shell: sh, run: 'echo \"> no\"'}",
        "{shell: sh, run: 'echo \"> failed\"', if: failure()}",
    ], "inputs: {n: {}}\noutputs: {n: {value: '${{ steps.a.outputs.n }}'}}"),
        "inner/action.yml": composite([
            "{id: a, shell: sh, run: 'echo n=${{ inputs.n }}2 >> $GITHUB_OUTPUT'}",
        ], "inputs: {n: {}}\noutputs: {n: {value: '${{ steps.a.outputs.n }}'}}")}
    job = run_job(runner, CHECKOUT + """\
- run: exit 1
- {uses: ./outer, id: b, with: {n: 0}, env: {E: caller}, if: always()}
- run: echo "> ${{ steps.b.outputs.n }} ${{ steps.b.outcome }} [${{ steps.a.outcome }}] $E"
  if: always()
""", files=files, status=1)
    assert job.said == ["caller file [] outer", "failed", "012 failure [] file"]


def test_github_action_stays_the_id_of_the_workflows_step(runner):
    files = {"outer/action.yml": composite(["{id: child, uses: ./inner}"],
                                           "outputs: {id: {value: '${{ github.action }}'}}"),
             "inner/action.yml": composite(["{shell: sh, run: 'echo \"> $GITHUB_ACTION\"'}"])}
    job = run_job(runner, CHECKOUT + """\
- {uses: ./outer, id: mine}
- uses: ./outer
- run: echo "> ${{ steps.mine.outputs.id }}"
""", files=files)
    assert job.said == ["mine", "__self", "mine"]


def test_nested_post_stages_run_in_reverse_in_one_step(runner):
    files = {"js/action.yml": "inputs: {n: {}}\nruns: {using: node20, main: m.js, post: p.js}",
             "js/m.js": "", "js/p.js": "console.log('>', process.env.INPUT_N);",
             "outer/action.yml": composite([
                 "{id: a, shell: sh, run: 'echo n=first >> $GITHUB_OUTPUT'}",
                 "{uses: ./js, with: {n: '${{ steps.a.outputs.n }}'}}",
                 "{uses: ./js, with: {n: never}, if: 'false'}",
                 "{uses: ./js, with: {n: '${{ inputs.n }}'}}"], "inputs: {n: {default: last}}")}
    job = run_job(runner, CHECKOUT + "- {uses: ./outer, name: Outer}", files=files)
    assert job.said == ["last", "first"]
    assert job.steps[3][0] == "Post Outer"


@pytest.mark.parametrize("files, message", [
    ({}, "Did you forget to run actions/checkout"),
    ({"a/action.yml": composite(["uses: ./a"])}, "max depth 9"),
    ({"a/action.yml": "runs: {using: node20, main: gone.js}"}, "gone.js"),
    ({"a/action.yml": "runs: {using: composite, steps: [{run: x}]}"}, "shell"),
    ({"a/Dockerfile": "FROM scratch"}, "no container engine"),
])
def test_a_broken_action_says_why(runner, files, message):
    runner.configure(containers={"engine": "none"})
    job = run_job(runner, CHECKOUT + "- uses: ./a", files=files, status=1)
    assert message in " ".join(job.annotations("error"))


def test_the_node_program_follows_settings_and_switches(runner, scratch):
    for version in 20, 24:
        wrapper = scratch / f"node{version}"
        wrapper.write_text(f'#!/bin/sh\nWRAPPER={version} exec {shutil.which("node")} "$@"\n')
        wrapper.chmod(0o755)
        runner.configure(actions={f"node{version}": wrapper})
    files = {f"n{version}/action.yml": f"runs: {{using: node{version}, main: ../m.js}}"
             for version in (16, 24)}
    job = run_job(runner, CHECKOUT + """\
- uses: ./n16
- uses: ./n24
- {uses: ./n16, env: {FORCE_JAVASCRIPT_ACTIONS_TO_NODE24: true}}
""", files={**files, "m.js": "console.log('>', process.env.WRAPPER);"})
    assert job.said == ["20", "24", "24"]
    (warning,) = job.annotations("warning")
    assert warning.endswith("forced to run on Node.js 24: ./n16.")
