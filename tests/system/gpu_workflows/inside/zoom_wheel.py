"""zoom-wheel.yml through the daemon, in a scale set of the stand-in for GitHub."""

import io
import re
import zipfile

import pytest
import yaml

from fixtures.clients import said
from fixtures.github import GitHub
from fixtures.ssh import Person
from fixtures.support import git
from fixtures.throwaway.downloads import publish_wheel, set_up_apt
from fixtures.throwaway.internet import GIT_HOST
from fixtures.throwaway.stand_ins import actions_of, files_in

LABEL = "azure-cpubuilder-linux-scale"
KEY = "linux-build-test-cpp-asserts-manylinux-v2-main-"
WHEELS = ["torch-2.3-py3-none-linux_x86_64.whl", "torch-2.3-py3-none-manylinux_2_39_x86_64.whl"]
AUDITWHEEL = {"auditwheel-6.0.data/scripts/auditwheel": """
    #!/bin/sh
    patchelf --version && cp "$6" "$3/$(basename "$6" linux_x86_64.whl)$5.whl"
    """}


@pytest.fixture
def github(scratch, runner, internet, workflow_text):
    hub = GitHub(scratch / "github")
    for uses, files in actions_of(workflow_text("zoom-wheel.yml")).items():
        hub.add_action(uses, files)
    runner.configure(pool=[{"name": "cpu"}, {"name": LABEL, "sudo": True}],
                     cache={"location": "local"})
    runner("register", "--url", hub.url, "--token", "-", "--ca-file", hub.ca_file,
           stdin=hub.personal_token() + "\n")
    runner.serve()
    yield hub
    runner.close()
    hub.close()
    assert not hub.violations


def point_at_git_host(message):
    """The stand-in has named itself as the server, but has no repositories."""
    for pair in message["contextData"]["github"]["d"]:
        if pair["k"] == "server_url":
            pair["v"] = f"https://{GIT_HOST}"


def dispatch(github, text, project, **inputs):
    """Does GitHub's part: makes the one leg's message, and leaves the expressions to the runner."""
    workflow = yaml.safe_load(text)
    job = workflow["jobs"]["build"]
    (matrix,) = job["strategy"]["matrix"]["include"]
    for step in job["steps"]:
        step["if"] = re.sub(r"^\$\{\{ | \}\}$", "", step.get("if", "success()"))
    # YAML 1.1 reads the key `on` as true.
    declared = workflow[True]["workflow_dispatch"]["inputs"]
    defaults = {name: each["default"] for name, each in declared.items()}
    return github.queue(
        job["steps"], [matrix["runs-on"]], env=job["env"], defaults=job["defaults"],
        container=job["container"], contexts={"matrix": matrix, "inputs": {**defaults, **inputs}},
        github={"event_name": "workflow_dispatch", "sha": git(project, "rev-parse", "HEAD"),
                "run_number": str(len(github.jobs) + 1)}, spoil=point_at_git_host)


def publish_project(internet, kernel):
    kernels = internet.repository("acme/kernels", {"add.c": f"int add(int a, int b) {kernel}\n"})
    return internet.repository("acme/app", files_in("repositories/zoom"),
                               {"third_party/kernels": kernels})


def outcome(job):
    assert job.wait().conclusion == "succeeded", "\n".join(job.log())
    return said(job.log())


def test_two_builds_share_a_cache_and_a_failure_opens_a_shell(github, internet, workflow_text,
                                                              scratch):
    text = workflow_text("zoom-wheel.yml")
    set_up_apt(internet, {"patchelf": {"usr/bin/patchelf": "#!/bin/sh\necho '> patchelf 0.14'"}})
    publish_wheel(internet, "pyyaml", "6.0")
    publish_wheel(internet, "auditwheel", "6.0", AUDITWHEEL)
    internet.publish({"raw.githubusercontent.com/mrodden/get-rocm/refs/heads/master/get-rocm.py":
                      "import sys; print('> ROCm', sys.argv[2])"})
    project = publish_project(internet, "{ return a + b; }")

    first = dispatch(github, text, project)
    assert outcome(first) == [
        "no cache", "ROCm 6.2.3", "cache_miss 2 local_storage_hit 0 remote_storage_hit 0",
        "patchelf 0.14", f"tested in {LABEL}", f"saved {KEY}1"]
    assert first.scale_set.name.endswith(LABEL) and len(github.scale_sets()) == 2
    archive = zipfile.ZipFile(io.BytesIO(first.artifacts["ubuntu-22.04_artifact"]))
    assert sorted(archive.namelist()) == WHEELS
    assert (internet.folder / "uploads.github.com/latest" / WHEELS[1]).read_bytes() == \
        archive.read(WHEELS[1])

    # Local hits come from the restored folder, and not from the node's store behind it.
    second = dispatch(github, text, project, debug_with_tmate=True)
    assert outcome(second) == [
        f"restored {KEY}1", "ROCm 6.2.3", "cache_miss 0 local_storage_hit 2 remote_storage_hit 0",
        "patchelf 0.14", f"tested in {LABEL}", f"saved {KEY}2"]
    assert second.step("Setup tmate session")["conclusion"] == "skipped"

    actor = Person(scratch, "octo")
    github.user_keys["octo"] = [actor.public_key.read_text().strip()]
    third = dispatch(github, text, publish_project(internet, "{ return a * b; }"),
                     debug_with_tmate=True)
    session = actor.session(third.live_lines)
    assert "2 + 3 gave 6" in third.live_lines()
    shell = session.terminal()
    assert shell.ask("echo $(build/zoom) $(sudo whoami) $CACHE_KEY") == f"6 root {KEY}3"
    assert third.state == "running"
    session.run("gpu-runner continue")
    assert third.wait().conclusion == "failed"
    assert [step["name"] for step in third.steps if step["conclusion"] == "failed"] == ["Test"]
    actor.close()
