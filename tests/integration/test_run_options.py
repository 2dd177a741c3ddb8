"""What `run` takes from its options and its repository, and what it prints."""

import json
import re

import pytest

from fixtures.runner import EIGHT_GPUS, WORKFLOW
from fixtures.support import git, write_files


def shows(*expressions, on="push"):
    """A workflow whose one job gives these expressions, as JSON, as its outputs."""
    outputs = {f"o{index}": "${{ toJSON(%s) }}" % text for index, text in enumerate(expressions)}
    job = {"runs-on": "cpu", "outputs": outputs, "steps": [{"uses": "actions/checkout@v4"}]}
    return json.dumps({"name": "Shows", "on": on, "jobs": {"a": job}})


def shown(output):
    return [json.loads(value) for value in output.job("a")["outputs"].values()]


def test_the_github_context_describes_the_repository(runner):
    folder = runner.repository({WORKFLOW: shows("github")})
    git(folder, "remote", "add", "origin", "http://127.0.0.1:9/owner/name.git")
    git(folder, "checkout", "-q", "-b", "topic/one")
    commit = git(folder, "rev-parse", "HEAD")
    [github] = shown(runner("run", "--json", "workflows/ci.yml", cwd=folder / ".github"))
    expected = {"repository": "owner/name", "repository_owner": "owner", "sha": commit, "job": "a",
                "server_url": "http://127.0.0.1:9", "ref": "refs/heads/topic/one",
                "ref_name": "topic/one", "workflow": "Shows", "event_name": "push",
                "workflow_ref": f"owner/name/{WORKFLOW}@refs/heads/topic/one"}
    assert {key: github[key] for key in expected} == expected
    assert github["event"]["head_commit"]["message"] == "Start"


@pytest.mark.parametrize("event, payload, refs", [
    ("pull_request", None, ["refs/pull/1/merge", "main"]),
    ("pull_request", {"pull_request": {"number": 7, "head": {"ref": "x"}}},
     ["refs/pull/7/merge", "x"]),
    ("push", {"ref": "refs/tags/v1"}, ["refs/tags/v1", ""]),
])
def test_refs_follow_the_event_and_checkout_still_works(runner, event, payload, refs):
    options = ["--payload", "event.json"] if payload else []
    output = runner.run(shows("github.ref", "github.head_ref"), "--event", event, *options,
                        files={"event.json": json.dumps(payload)})
    assert shown(output) == refs


def test_inputs_get_their_types_and_defaults(runner):
    workflow = shows("inputs", "github.event.inputs", "vars.V", on={"workflow_dispatch": {
        "inputs": {"n": {"type": "number", "required": True},
                   "debug": {"type": "boolean", "default": True}}}})
    output = runner.run(workflow, "--event=workflow_dispatch", "--input=n=2", "--var=V=a=b")
    assert shown(output) == [{"n": 2, "debug": True}, {"n": "2", "debug": "true"}, "a=b"]
    assert "'n'" in runner.run(workflow, status=2).err
    assert "'n'" in runner.run(workflow, "--input=n=two", status=2).err


def test_secrets_come_from_options_files_and_the_environment(runner):
    secrets = {"PLAIN": "plain-value", "QUOTED": 'first-line\n"second" # line',
               "RAW": r"raw\nvalue", "HASH": "with#hash", "WINS": "from-option",
               "EXPORTED": "from-environment", "GITHUB_TOKEN": "token-value"}
    dotenv = ('\ufeff# comment\r\nexport PLAIN = plain-value # why\r\n\r\nWINS=from-file\r\n'
              'QUOTED="first-line\r\n\\"second\\" # line" # why\r\n'
              "RAW='raw\\nvalue'\rHASH=with#hash").encode()
    tests = [f"secrets.{name} == '{value}'" for name, value in secrets.items()]
    output = runner.run(
        shows(*tests, "github.token == 'token-value'"), "--secret=WINS=from-option",
        "--secret-file=.env", "--secret=EXPORTED", "--secret=GITHUB_TOKEN=token-value",
        files={".env": dotenv}, env={"EXPORTED": "from-environment"})
    assert shown(output) == [True] * 8


def test_no_name_or_message_holds_a_secret(runner):
    workflow = """
        on: push
        jobs:
          named: {name: "x ${{ vars.V }} ${{ github.token }}", runs-on: cpu, steps: [run: "true"]}
          unrouted: {runs-on: "${{ vars.V }}", steps: [run: "true"]}
        """
    for command, status in ("run", 1), ("plan", 0):
        output = runner.run(workflow, "--var=V=hunter2", "--secret=S=hunter2",
                            "--secret=GITHUB_TOKEN=hunter3", command=command, status=status)
        assert output.job("named")["name"] == "x ***"
        assert "hunter" not in output.out + output.err


def test_jobs_get_the_commit_unless_dirty_and_the_workflow_as_on_disk(runner):
    workflow = """
        on: push
        jobs:
          a:
            runs-on: cpu
            steps: [uses: actions/checkout@v4, run: 'echo "saw: $(cat *.txt | xargs)"']
        """
    folder = runner.repository({WORKFLOW: "broken", "a.txt": "old\n"})
    write_files(folder, {WORKFLOW: workflow, "a.txt": "new\n", "b.txt": "untracked\n"})
    before = git(folder, "status", "--porcelain"), git(folder, "count-objects")

    clean = runner("run", WORKFLOW, cwd=folder)
    assert "saw: old\n" in clean.out and "uncommitted changes" in clean.err
    dirty = runner("run", WORKFLOW, "--dirty", cwd=folder)
    assert "saw: new untracked\n" in dirty.out and "uncommitted changes" not in dirty.err
    assert (git(folder, "status", "--porcelain"), git(folder, "count-objects")) == before

    git(folder, "add", "-A")
    for _ in range(2):
        assert "uncommitted changes" in runner("run", WORKFLOW, cwd=folder).err
        # The index now notes its tree, which is not the commit's.
        git(folder, "write-tree")
    git(folder, "commit", "-qm", "All of it")
    assert "uncommitted changes" not in runner("run", WORKFLOW, cwd=folder).err


def test_outside_a_repository_run_says_so(runner):
    write_files(runner.folder, {WORKFLOW: shows("1")})
    assert "repository" in runner("run", WORKFLOW, status=2).err


def test_the_terminal_shows_steps_tags_gpus_and_a_table(runner):
    runner.machine = EIGHT_GPUS
    folder = runner.repository({WORKFLOW: r"""
        on: push
        jobs:
          a:
            runs-on: gpu-2
            steps:
              - name: Talk
                run: |
                  printf '::group::Title\ninside\n::endgroup::\n\033]0;title\a\033[31mplain\n'
                  echo '::error file=x.c,line=3::broken'
                  echo '# Numbers' > $GITHUB_STEP_SUMMARY
                  exit 3
              - {name: Never, run: "true"}
          longer: {needs: a, runs-on: cpu, steps: [run: "true"]}
        """})
    out = runner("run", WORKFLOW, cwd=folder, status=1).out
    assert "simulated" in out.splitlines()[0] and "\033" not in out and "##[" not in out
    for line in ["▶ Talk", "  ┌ Title", "  │ inside", "  plain", "  Error: broken", "  at x.c:3",
                 "  │ # Numbers", "▷ Never (skipped)", "Result: failure"]:
        assert f"\na      | {line}\n" in out
    assert "\nlonger | Result: skipped (a job that it needs did not succeed)\n" in out
    first, second = re.search(r"in pool mi300x-2gpu on GPUs 0000:(\S+), 0000:(\S+)", out).groups()
    assert re.search(rf"\na +failure +{first} {second} +[\d.]+s\nlonger +skipped +- +-\n", out)


def test_a_long_log_arrives_whole_and_in_order(runner):
    folder = runner.repository({
        WORKFLOW: "on: push\njobs: {a: {runs-on: cpu, steps: [run: seq 1000000]}}"})
    numbers = re.findall(r"(?m)^  (\d+)$", runner("run", WORKFLOW, cwd=folder).out)
    assert numbers == [str(number) for number in range(1, 1000001)]
