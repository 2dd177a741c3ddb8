"""The fixtures that integration and system tests share. Their parts are in fixtures/."""

import os
import pathlib
import shutil
import tempfile

import pytest

from fixtures.engine import USUAL, Engine
from fixtures.devices import GpuNodes, take_own_mounts
from fixtures.gitea import Gitea, find_gitea
from fixtures.registry import Registry
from fixtures.rendezvous import Rendezvous
from fixtures.runner import Runner
from fixtures.sanitizers import Reports
from fixtures.support import DATA, in_sandbox, missing
from fixtures.survival import Ledger


@pytest.fixture(scope="session", autouse=True)
def own_mounts():
    """What a test mounts below /dev and /sys is seen by no other pytest process."""
    if os.geteuid() == 0 and in_sandbox():
        take_own_mounts()


@pytest.fixture(scope="session", autouse=True)
def sanitizer_reports():
    with Reports() as reports:
        yield reports


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_reports):
    """Fails the test after its other fixtures have ended their processes."""
    yield
    sanitizer_reports.check()


@pytest.fixture
def scratch():
    """An empty folder that other users can enter, with a path short enough for sockets."""
    folder = pathlib.Path(tempfile.mkdtemp(prefix="gr-test-")).resolve()
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def make_runner(scratch):
    """Makes further nodes, each with its own state folder and settings."""
    made = []

    def make():
        made.append(Runner(scratch / f"node{len(made)}"))
        return made[-1]

    def close_all():
        while made:
            made.pop(0).close()

    make.close_all = close_all
    yield make
    close_all()


@pytest.fixture
def runner(make_runner):
    return make_runner()


@pytest.fixture
def rendezvous():
    with Rendezvous() as server:
        yield server


@pytest.fixture
def ledger(rendezvous):
    return Ledger(rendezvous)


@pytest.fixture(scope="session")
def gitea_binary():
    found = find_gitea()
    if not found:
        missing("Gitea is missing: give ./dev test micromamba, or set GPU_RUNNER_TEST_GITEA")
    return found


@pytest.fixture(scope="session")
def shared_gitea(gitea_binary):
    with Gitea(gitea_binary) as server:
        yield server


@pytest.fixture
def gitea(shared_gitea):
    """This worker's Gitea, running, with no job left over from an earlier test."""
    yield shared_gitea
    shared_gitea.tidy()


@pytest.fixture
def second_gitea(gitea_binary):
    with Gitea(gitea_binary) as server:
        yield server


@pytest.fixture
def root():
    """For tests of isolation, which need root and must not touch the machine's own cgroups."""
    if os.geteuid() != 0 or not in_sandbox():
        missing("needs root inside the test sandbox: run sudo ./dev test, or tests/sandbox.sh")


@pytest.fixture(params=USUAL)
def engine(request, root, runner, make_runner):
    """Docker 26, then Podman 5, for `runner` and its jobs. @on_engines() chooses others."""
    on_host_network = bool(request.node.get_closest_marker("engine_on_host_network"))
    with Engine(request.param, on_host_network) as running:
        running.attach(runner)
        yield running
        make_runner.close_all()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture(scope="session")
def private_registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry"), private=True) as server:
        yield server


@pytest.fixture
def gpu_nodes(root, scratch):
    """GPUs whose nodes open: call gpu_nodes.nvidia(runner) or gpu_nodes.amd()."""
    nodes = GpuNodes(scratch / "gpu-nodes")
    yield nodes
    nodes.close()


@pytest.fixture(scope="session")
def data():
    """The folder of outside test data. Every test that reads it asks for this fixture."""
    for name in ("behaviour", "github-captures", "gpu-machines", "gpu-workflows", "real-workflows",
                 "official-runner-traffic", "user-reports", "workflow-reader"):
        if not (DATA / name).is_dir():
            missing(f"no {DATA / name}; set GPU_RUNNER_TEST_DATA")
    return DATA
