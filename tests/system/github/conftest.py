"""What the tests against the stand-in for GitHub share."""

import pytest

from fixtures.github import GitHub


@pytest.fixture
def make_github(scratch, make_runner):
    """Makes stand-ins; see fixtures/github. A violation of the protocol fails the test."""
    made = []

    def make(**options):
        made.append(GitHub(scratch / f"github{len(made)}", **options))
        return made[-1]

    yield make
    # The nodes go first, so that their goodbyes are checked too.
    make_runner.close_all()
    for each in made:
        each.close()
    violations = [violation for each in made for violation in each.violations]
    assert not violations, "\n".join(violations)


@pytest.fixture
def github(make_github):
    return make_github()


@pytest.fixture
def serve_one(make_github, runner):
    """Makes a stand-in with these options, and serves it with one runner of no GPUs."""
    def start(**options):
        github = make_github(**options)
        runner.configure(node={"cpu_jobs": 1}, job={"stop_grace": "500ms"},
                         pool=[{"name": "cpu", "labels": ["cpu"], "gpus": 0}])
        github.register(runner)
        runner.serve()
        return github

    return start


@pytest.fixture
def serve_as(make_github, node):
    """Serves a new stand-in with `node`, by default with one pool, named one.

    `kind` is "runner", "set", "enterprise-runner" or "enterprise-set". Options are the stand-in's.
    """
    def start(kind, pools=({"name": "one", "gpus": 1, "runners": 1},), **options):
        github = make_github(enterprise_server=kind.startswith("enterprise"), **options)
        node.configure(pool=list(pools))
        github.register(node, token=github.personal_token() if kind.endswith("set") else None)
        node.serve()
        return github

    return start
