"""The fixtures for the tests with GitHub's own runner."""

import pytest

from fixtures.github.official import dotnet_variables, packaged_runner, unpack_release
from fixtures.github.official_node import LOW_FLOOR, ONE


@pytest.fixture
def github(make_github):
    made = make_github(version_floor=LOW_FLOOR, official_client=True)
    # GitHub's own runner uploads from inside the job, whose network has only one loopback address.
    made.server.elsewhere = made.server.home
    plain = made.queue

    def queue(*arguments, github=(), **options):
        """The job names the same run as its scale set does."""
        run = {"run_id": str(len(made.jobs) + 101)}
        return plain(*arguments, github={**run, **dict(github)}, **options)

    made.queue = queue
    return made


@pytest.fixture
def serve(github, node):
    def start(*pools, **settings):
        node.configure(pool=list(pools or [ONE]), github=settings)
        github.register(node, token=github.personal_token())
        node.serve()

    return start


@pytest.fixture
def release(root, node, scratch):
    """The folder of the real one, which `node` is set up to run."""
    node.configure(job={"env": dotnet_variables()}, sandbox={"expose": [packaged_runner()]})
    return unpack_release(scratch / "release")
