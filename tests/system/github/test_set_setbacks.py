"""Refusals that must cost a node neither its credential nor its scale set."""

import time

import pytest

from fixtures.github.faults import ALWAYS, CUT_AFTER
from fixtures.github.web import Reply


@pytest.fixture
def one_set(github, node):
    node.configure(pool=[{"name": "gpu-8", "gpus": 8}])
    return node


def test_the_hourly_rate_limit_is_waited_out(github, one_set):
    limit = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": int(time.time()) + 2}
    github.faults.script("registration_token", Reply(403, {"message": "Over the limit"}, limit))
    github.register(one_set, token=github.personal_token())
    assert [call.status for call in github.calls("registration_token")] == [403, 201]


def test_a_set_with_jobs_outlasts_a_session_that_is_out_of_reach(github, one_set):
    github.register(one_set, token=github.personal_token())
    github.faults.script("set_jitconfig", 503, times=ALWAYS)
    one_set.serve()
    job = github.queue(["true"], ["gpu-8"]).wait("assigned")
    github.faults.script("create_set_session", CUT_AFTER)
    github.faults.script("set_poll", 400)
    github.wait_for_calls("create_set_session", 4)
    assert not github.calls("delete_set")
    github.faults.clear()
    github.settings.stale_after = 0
    assert job.wait().conclusion == "succeeded"
