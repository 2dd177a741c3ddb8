"""What the tests against Gitea share."""

import pytest

from fixtures.meddler import Meddler
from fixtures.slurm import GPUS_PER_NODE, Slurm
from fixtures.support import ROOT


@pytest.fixture
def node(runner):
    """A runner with eight simulated MI300X, neither registered nor started."""
    runner.machine = ROOT / "examples/machines/8x-mi300x.xml"
    runner.configure(node={"cpu_jobs": 4}, job={"stop_grace": "500ms"})
    return runner


@pytest.fixture
def daemon(node, gitea):
    """That node, registered with `gitea` and serving."""
    node.register(gitea)
    node.serve()
    return node


@pytest.fixture
def meddler(node, gitea):
    """A relay to `gitea` that the node is registered with. The node is not started."""
    with Meddler(gitea) as relay:
        node.register(relay)
        yield relay
        node.close()


@pytest.fixture
def make_slurm(scratch, gpu_nodes, runner, make_runner):
    gpu_nodes.amd(GPUS_PER_NODE)
    made = []

    def make(**options):
        made.append(Slurm(scratch / "slurm", runner, **options))
        made[0].start()
        return made[0]

    yield make
    try:
        make_runner.close_all()
    finally:
        for each in made:
            each.close()
