"""Outside workflows: self-checking ones through `run`, and real ones through `plan`."""

import json
import re

import pytest

from fixtures.support import DATA, write_files


def cases(index):
    """The entries of a set's index as parameters, or one for `data` to skip or fail."""
    if not (DATA / index).exists():
        return [pytest.param("absent", {}, id="absent")]
    entries = json.loads((DATA / index).read_text())
    return [pytest.param(name, case, id=name) for name, case in entries.items()]


@pytest.mark.parametrize("name, case", cases("behaviour/expected.json"))
def test_behaviour(runner, data, name, case):
    source = data / "behaviour" / name
    folder = runner.repository({path.relative_to(source): path.read_bytes()
                                for path in source.rglob("*") if path.is_file()})
    options = ["--event", case["event"], "--map", "*=cpu"]
    for option in "input", "secret", "var":
        for key, value in case.get(option + "s", {}).items():
            options += [f"--{option}", f"{key}={value}"]
    if "payload" in case:
        options += ["--payload", case["payload"]]
    status = 2 if case.get("invalid") else int(case["expected"] == "failure")

    output = runner("run", "--json", case["workflow"], *options, cwd=folder, status=status)

    if case.get("invalid"):
        assert re.search(re.escape(case["workflow"]) + r":\d+:\d+: ", output.err)
        return
    assert output.json["result"] == case["expected"]
    for key, expected in case["jobs"].items():
        legs = {job["result"] for job in output.json["jobs"] if job["id"] == key}
        assert "failure" in legs if expected == "failure" else legs == {expected}, output.err


@pytest.mark.parametrize("name, case", cases("real-workflows/expected.json"))
def test_real_workflow(runner, data, name, case):
    project, _, path = name.partition("/")
    for event in "push", "pull_request", "schedule", "workflow_dispatch", "workflow_call":
        plan = runner("plan", "--json", "--event", event, path,
                      cwd=data / "real-workflows" / project).json
        assert plan["valid"] and plan["job_ids"] == case["jobs"]
        assert {job["id"].split("/")[0] for job in plan["jobs"]} == set(case["jobs"])
        for job in plan["jobs"]:
            assert job["pool"] or job["reason"]
            assert "cannot evaluate" not in (job["reason"] or ""), (event, job)


def local_path(reference):
    return b"./.github/workflows/" + reference.split(b"@")[0].split(b"/")[-1]


@pytest.mark.parametrize("name, case", cases("workflow-reader/index.json"))
def test_workflow_reader(runner, data, name, case):
    if case["special_options"]:
        pytest.skip("needs a reader with other limits or policies")
    text = (data / "workflow-reader" / name).read_bytes()
    _, workflow, *called, _ = re.split(rb"\r?\n---\r?\n", text)
    path = f".github/workflows/{name}"
    files = {path: workflow}
    for reference, file in zip(called[::2], called[1::2]):
        files[local_path(reference.strip()).decode()] = file
    # plan fetches nothing, so the remote workflows that the case supplies become local ones.
    for reference in map(bytes.strip, called[::2]):
        if b"@" in reference:
            files = {key: file.replace(reference, local_path(reference))
                     for key, file in files.items()}
    write_files(runner.folder, files)

    output = runner("plan", "--json", path, status=None)

    assert (output.status, output.json["valid"]) == ((0, True) if case["valid"] else (2, False))
    assert output.json["job_ids"] == (case["job_ids"] or [])


@pytest.mark.parametrize("name, job_ids", [
    ("zoom-wheel.yml", ["build"]),
    ("therock-ci-linux.yml", ["therock-build-linux", "therock-test-linux"]),
    ("therock-release-windows.yml", ["setup_metadata", "windows_packages"]),
    ("sfast-wheels-build.yml", ["build_internal"]),
])
def test_gpu_workflow_is_accepted(runner, data, name, job_ids):
    assert runner("plan", "--json", data / "gpu-workflows" / name).json["job_ids"] == job_ids


def test_torch_mlir_needs_an_event_and_then_has_one_job_for_a100(runner, data):
    file = data / "gpu-workflows/torch-mlir-build-and-test.yml"
    assert runner("plan", "--json", file, status=2).json["errors"][0]["line"] == 4

    mended = runner.folder / "mended.yml"
    mended.write_text(re.sub(r"(?m)^on:$", "on: push", file.read_text()))
    jobs = runner("plan", "--json", mended, "--map", "a100=cpu").json["jobs"]
    assert [(job["runs_on"], job["pool"]) for job in jobs] == [
        (["macos-latest"], None), (["windows-latest"], None), (["a100"], "cpu")]
    assert "macOS" in jobs[0]["reason"] and "Windows" in jobs[1]["reason"]
