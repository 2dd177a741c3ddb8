"""therock-ci-linux.yml through `run`, called by a workflow of the fixture repository."""

import json
import pathlib
import re

from fixtures.clients import said_by_all
from fixtures.support import git, write_files
from fixtures.throwaway.debian import node_packages
from fixtures.throwaway.downloads import wheel
from fixtures.throwaway.stand_ins import files_in, image_of, publish_actions

BUILDER = {"name": "azure-linux-scale-rocm", "container_mounts": ["/runner/config"]}
TESTER = {"name": "linux-mi300-1gpu-ossci-rocm", "gpus": 1, "model": "mi300"}


def load_as_pinned(engine, name):
    """No stand-in can have a pinned digest, so the engine's own table is made to say so."""
    image = image_of(["cmake", "git", "libstdc++6", "make", "python-is-python3", "python3-pip",
                      *node_packages()])
    image = image.plus({"opt/python/image": "manylinux",
                        "etc/pip.conf": "[global]\nbreak-system-packages = true\n"})
    repository, _, digest = name.partition("@")
    engine.load(f"{repository}:stand-in", image)
    engine.kill()
    if engine.kind == "docker":
        table = engine.folder / "data/image/overlay2/repositories.json"
        names = json.loads(table.read_text())
        names["Repositories"][repository][name] = f"sha256:{image.id}"
    else:
        table = engine.folder / "data/overlay-images/images.json"
        names = [{**each, "digest": digest} if each["id"] == image.id else each
                 for each in json.loads(table.read_text())]
    table.write_text(json.dumps(names))
    engine.start()


def publish_therock(internet):
    """Gives its commit."""
    name, content = wheel("meson", "1.0")
    therock = internet.repository("ROCm/TheRock", {**files_in("repositories/therock"),
                                                   f"wheels/{name}": content})
    return git(therock, "rev-parse", "HEAD")


def test_a_call_builds_in_a_container_and_tests_on_an_mi300(runner, engine, gpu_nodes, internet,
                                                            workflow_text):
    text = workflow_text("therock-ci-linux.yml")
    # git checks a commit against its id, so no stand-in can have the pinned one.
    pinned = publish_therock(internet)
    text = text.replace(re.search(r"ref: (\w{40})", text).group(1), pinned)
    publish_actions(internet, runner, text)
    load_as_pinned(engine, re.search(r"image: (\S+)", text).group(1))
    project = internet.repository("ROCm/composable_kernel", {
        **files_in("repositories/composable-kernel"),
        ".github/workflows/therock-ci-linux.yml": text.encode()})
    write_files(pathlib.Path("/runner/config"), {"credentials.ini": "the host's login"})
    pathlib.Path("/runner/config/credentials.ini").chmod(0o600)
    gpu_nodes.amd()

    def run(builder, status):
        runner.configure(pool=[builder, TESTER], containers={"pull": "missing"})
        return runner("run", "--json", ".github/workflows/ci.yml", cwd=project, status=status)

    output = run(BUILDER, status=0)

    assert [(job["id"], job["result"]) for job in output.json["jobs"]] == [
        ("linux", "success"), ("linux/therock-build-linux", "success"),
        ("linux/therock-test-linux", "success"), ("linux/therock-test-linux/test", "success")]
    (gpu,) = output.job("linux/therock-test-linux/test")["gpus"]
    assert said_by_all(runner) == [
        "in /__w/composable_kernel/composable_kernel of manylinux",
        git(project, "rev-parse", "HEAD"), pinned, "logs go to us-east-2 with the host's login",
        "gfx94X-dcgpu.tar.xz has dist/rocm dist/rocm/fetched dist/rocm/gemm.h",
        "miopen gfx94X-dcgpu linux", "opened /dev/kfd", f"opened {gpu_nodes.nodes[gpu]}"]
    assert "meson==1.0" in output.err
    assert engine.leftovers() == []

    refused = run({"name": BUILDER["name"]}, status=1)
    assert "Permission denied: '/home/awsconfig/credentials.ini'" in refused.err
    assert refused.job("linux/therock-test-linux")["result"] == "skipped"
