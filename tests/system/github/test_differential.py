"""The same jobs on GitHub's own runner and on ours: results, outputs, logs, variables and files.

Each file of differential/workflows holds one job, and the conclusion that it must reach. Of a step
whose name starts with "Own words", only the result counts: each runner words that error itself.
"""

import pathlib
import re

import pytest
import yaml

from fixtures.github.jobs import LOG_LINE, log_lines
from fixtures.github.official import PATH, OfficialRunner
from fixtures.support import wait_until

HERE = pathlib.Path(__file__).parent / "differential"
NAME = "n-cpu-1"

# Lines that may differ. docs/compatibility.md lists these differences.
MEANT = re.compile("|".join([
    # The lease, the job's own user, tool cache and engine, and the certificates of its forge.
    r"^(GPU_RUNNER_\w+|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|HOME|USER|LOGNAME|DOCKER_HOST)=",
    r"^RUNNER_TOOL_CACHE=|\"tool_cache\":|^\./_tool ",
    r"^(SSL_CERT_FILE|NODE_EXTRA_CA_CERTS|no_proxy|NO_PROXY)=|/_certificates\.pem ",
    # For the kept caches.
    r"^UV_LINK_MODE=copy$",
    # What GitHub's runner keeps for itself.
    r"^DOTNET_|^\./_PipelineMapping|/v1\.completed |^  STATE_stage: ",
    # What came after the packaged release.
    r"^(ACTIONS_ORCHESTRATION_ID|GITHUB_ARTIFACTS\w*)=|/artifacts_(list_)?UUID|\"check_run_id\":",
]))
# GitHub's runner repeats these in an action's pre and post stages.
ABOUT_INPUTS = re.compile(r"has been deprecated|Unexpected input|`pre` execution")


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    with OfficialRunner(tmp_path_factory.mktemp("official"), NAME) as runner:
        yield runner


def run_on(github, options):
    for folder in (HERE / "actions").iterdir():
        github.add_action(f"acme/{folder.name}@v1",
                          {file.name: file.read_bytes() for file in folder.iterdir()})
    job = github.queue(**{key: value for key, value in options.items() if key != "conclusion"})
    if options["conclusion"] == "canceled":
        wait_until(lambda: "waiting" in job.live_lines() or github.violations, "the job to wait")
        job.cancel()
    return job.wait()


def annotation(each):
    """Without a file, its line is that of the log."""
    place = ("startLine", "endLine", "startColumn", "endColumn") if each.get("path") else ()
    return "annotation " + " ".join(
        repr(each.get(key) or None) for key in ("level", "title", "message", "path", *place))


def report_of(job, step):
    name, key = step["name"], step["external_id"]
    if name.startswith("Own words") or name == "Set up job":
        return []
    lines = []
    # The packaged release drops the annotations of a composite action's steps.
    if not re.search("composite|nested", name):
        lines += map(annotation, step.get("annotations") or [])
    if key in job.logs and name != "Complete job":
        lines += [LOG_LINE.sub("", line) for line in log_lines(job.logs[key])]
    if name == "Sorted contexts":
        lines = lines[len(lines) - lines[::-1].index("##[endgroup]"):]
    is_stage = name.startswith(("Pre ", "Post "))
    return [line for line in lines if not (is_stage and ABOUT_INPUTS.search(line))]


def observe(job, work):
    """All that the job reported, as lines that name no place, port or random id."""
    lines = [f"conclusion {job.conclusion}", f"outputs {sorted(job.outputs.items())}",
             f"environment {job.completion.get('environmentUrl')}",
             f"summaries {sorted(b''.join(job.summaries.values()).splitlines())}"]
    for step in sorted(job.completion["stepResults"], key=lambda step: step["number"]):
        name = step["name"].replace("Run /./", "Run ./")
        lines += [f"step {step['number']} {name}: {step['conclusion']}", *report_of(job, step)]
    text = "\n".join(lines).replace(str(work), "WORK")
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UUID", text)
    text = re.sub(r"127\.0\.0\.1:\d+", "SERVER", text)
    return [line for line in text.split("\n")
            if line not in ("", "env:") and not MEANT.search(line)]


@pytest.mark.parametrize("name", sorted(file.stem for file in (HERE / "workflows").iterdir()))
def test_both_runners_report_the_same(root, official, github, runner, name):
    options = yaml.safe_load((HERE / f"workflows/{name}.yml").read_text())
    runner.configure(node={"name": "n", "cpu_jobs": 1}, pool=[{"name": "cpu"}], job={"path": PATH})
    runner.env = {"PATH": PATH, "LANG": "C.UTF-8", "DOCKER_HOST": runner.env["DOCKER_HOST"]}
    github.register(runner)
    runner.serve()
    official.clear()
    theirs, ours = run_on(official.github, options), run_on(github, options)
    assert theirs.conclusion == options["conclusion"], "\n".join(theirs.log())
    assert observe(ours, "/home/runner/work") == observe(theirs, official.work)
