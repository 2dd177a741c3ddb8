"""Five workflows of GPU projects. Each has its tests in inside/, which a second pytest runs in a
throw-away root: the workflows use `sudo rm -rf`, and run what they download."""

import os
import pathlib
import re

import pytest

from fixtures.engine import NEW
from fixtures.images import program
from fixtures.packages import trixie_tree
from fixtures.support import missing
from fixtures.throwaway import debian
from fixtures.throwaway.launch import run_inside

COMMON = ["git", "openssl", "python-is-python3", "python3-cryptography", "python3-pytest",
          "python3-yaml"]
SUDO_APT = ["apt", "sudo"]
ENGINE = ["busybox-static", "docker.io", "golang-github-containers-common", "iproute2"]
PACKAGES = {
    "zoom_wheel": [*SUDO_APT, "ccache", "cmake", "curl", "gcc", "libc6-dev", "make",
                   "openssh-client", "openssh-server", "python3-venv"],
    "therock_ci_linux": [*ENGINE, "cmake", "make", "python3-pip"],
    "therock_release_windows": [],
    "sfast_wheels_build": [*SUDO_APT, "python3-venv", "wget"],
    "torch_mlir": [*ENGINE, "ccache", "gcc", "sudo"],
}
# Two of them use containers.
CASES = [*((name, "docker") for name in PACKAGES),
         ("therock_ci_linux", "podman5"), ("torch_mlir", "docker26")]


@pytest.mark.parametrize("name, version", CASES)
def test_workflow(root, data, name, version):
    clients = pathlib.Path(os.environ.get("GPU_RUNNER_TEST_NODE_CLIENTS", "/nonexistent"))
    if not clients.is_dir():
        missing("the cache and artifact libraries are not installed: run ./dev test")
    node = debian.node_packages()

    done = run_inside(
        ["python3", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--import-mode=importlib",
         "--rootdir=/given", "--confcutdir=/given", "--tb=short",
         f"/given/tests/system/gpu_workflows/inside/{name}.py"],
        [*COMMON, *PACKAGES[name], *node], programs=[] if node else [program("node")],
        given={"/given/workflows": data / "gpu-workflows", "/given/node_modules": clients},
        # Inside, the new engines are then the installed ones.
        further_usr=trixie_tree() / "usr" if version in NEW else None,
        # With CI, what is missing inside fails and does not skip.
        environment={"CI": "true", "GPU_RUNNER_TEST_ENGINES": version.rstrip("0123456789")})

    print(done.stdout)
    assert done.returncode == 0 and re.search(r"^\d+ passed in ", done.stdout, re.MULTILINE)
