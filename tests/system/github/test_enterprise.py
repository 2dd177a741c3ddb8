"""Enterprise Server: the pool listener, encrypted messages and the timeline."""

import pytest

from fixtures.github.standin import ENTERPRISE
from fixtures.support import wait_until

GREETER = {"action.yml": """
    name: greet
    runs:
      using: composite
      steps:
        - run: echo "greetings from an action"
          shell: bash
    """}


@pytest.fixture
def serving(make_github, node):
    """Starts an Enterprise Server with these settings, and the node with one runner on it."""
    def start(**settings):
        server = make_github(enterprise_server=True, **settings)
        node.configure(pool=[{"name": "pair", "labels": ["gpu-2"], "gpus": 2, "runners": 1}])
        server.register(node)
        node.serve()
        return server

    return start


def test_a_job_reports_to_its_timeline(serving, rendezvous):
    server = serving(live_feed=False)
    server.add_action("acme/greet@v1", GREETER, private=True)
    job = server.queue([
        {"name": "Count", "id": "count", "run": f"""
            echo "gpus=$GPU_RUNNER_GPU_COUNT" >> "$GITHUB_OUTPUT"
            echo "## All well" >> "$GITHUB_STEP_SUMMARY"
            echo "key ${{{{ secrets.KEY }}}}"
            {rendezvous.gate("live")}
            """},
        {"name": "Greet", "uses": "acme/greet@v1"},
        {"name": "Fail", "run": "echo '::warning::too warm'; exit 3"},
        {"name": "Never", "run": "echo"},
    ], ["gpu-2"], secrets={"KEY": "correct-horse"},
        outputs={"n": "${{ steps.count.outputs.gpus }}"})
    wait_until(lambda: "key ***" in job.live_lines(), "a live line")
    rendezvous.open("live")

    assert job.wait().legacy and job.renewals > 0
    assert (job.conclusion, job.outputs) == ("failed", {"n": "2"})
    assert [(step["name"], step["conclusion"]) for step in job.steps] == [
        ("Set up job", "succeeded"), ("Count", "succeeded"), ("Greet", "succeeded"),
        ("Fail", "failed"), ("Never", "skipped"), ("Complete job", "succeeded")]
    assert "key ***" in job.log("Count")
    assert "greetings from an action" in job.log("Greet")
    assert list(job.summaries.values()) == [b"## All well\n"]
    issues = job.records[job.step("Fail")["id"]]["issues"]
    assert [(issue["type"], issue["message"]) for issue in issues] == [
        ("warning", "too warm"), ("error", "Process completed with exit code 3.")]
    assert job.records[job.id]["result"] == "failed"
    assert not job.runner.inbox, "the job's message was not deleted"


@pytest.mark.parametrize("setting, value, route", [
    ("fips_encryption", False, "job_event"),
    ("plan_version", 7, "job_lease"),
    ("jobs_by_reference", True, "runner_message"),
    ("migrate_polls", True, "completejob"),
])
def test_the_servers_replies_choose_the_path(serving, setting, value, route):
    server = serving(**{setting: value})
    for word in ("first", "second"):
        job = server.queue([{"name": "Say", "run": f"echo {word}"}], ["gpu-2"]).wait()
        assert job.conclusion == "succeeded" and word in job.log("Say")
    assert server.calls(route)


def test_a_job_is_cancelled(serving, rendezvous):
    job = serving().queue([rendezvous.gate("stuck"), {"if": "always()", "run": "echo tidied"}],
                          ["gpu-2"])
    rendezvous.wait_for("stuck")
    job.cancel()
    assert job.wait().conclusion == "canceled"
    assert "tidied" in job.log("Run echo tidied")


def test_an_expired_session_is_opened_again(serving):
    server = serving()
    server.wait_for_calls("pool_poll")
    with server.changing():
        server.runners()[0].session = None
    assert server.queue(["true"], ["gpu-2"]).wait().conclusion == "succeeded"
    assert len(server.calls("create_pool_session")) == 2


def test_a_scale_set_acquires_the_jobs_that_it_is_shown(make_github, node):
    server = make_github(enterprise_server=True)
    server.register(node, token=server.personal_token(), scope=ENTERPRISE)
    node.serve()
    jobs = {size: server.queue([{"name": "Count", "run": "echo n=$GPU_RUNNER_GPU_COUNT"}],
                               [f"gpu-{size}"]) for size in (1, 8, 2)}
    for size, job in jobs.items():
        assert job.wait().conclusion == "succeeded" and f"n={size}" in job.log("Count")
        assert job.legacy and job.scale_set
