"""One job's life: what its steps get, its actions, its lease, and every way in which it ends."""

import json

import pytest

from fixtures.github.faults import ALWAYS, CUT_AFTER, CUT_BEFORE
from fixtures.github.runners import new_guid
from fixtures.support import wait_until

ON_BOTH = pytest.mark.parametrize("enterprise_server", [False, True], ids=["dotcom", "enterprise"])


def composite(*steps):
    steps = [{"run": step, "shell": "bash"} if isinstance(step, str) else step for step in steps]
    return json.dumps({"name": "action", "runs": {"using": "composite", "steps": steps}})


def results(job):
    return [(step["name"], step["conclusion"]) for step in job.steps]


def dockets(runner):
    return list(runner.state.glob("dockets/*/*"))


def test_steps_get_their_contexts_and_only_actions_the_runtime_token(serve_one, runner):
    github = serve_one()
    github.add_action("acme/show@v1", {
        "action.yml": "name: show\nruns: {using: node20, main: main.js}",
        "main.js": """
            for (const name of ['RUNTIME_TOKEN', 'RESULTS_URL', 'CACHE_URL', 'CACHE_SERVICE_V2'])
              console.log(`${name}=${process.env['ACTIONS_' + name]}`);
            """})
    job = github.queue([
        {"name": "Script", "env": {"INNER": "${{ matrix.gpu }}"}, "run": """
            echo "$OUTER $INNER ${{ needs.build.outputs.tag }} $GITHUB_JOB $(basename "$PWD")"
            echo "token=${ACTIONS_RUNTIME_TOKEN-none} oidc=${ACTIONS_ID_TOKEN_REQUEST_URL-none}"
            echo "${{ secrets.KEY }} ${{ github.token }} serial-4711"
            """},
        {"name": "Action", "uses": "acme/show@v1"},
    ], name="test", env={"OUTER": "outer"}, secrets={"KEY": "correct-horse"},
        masks=[r"(?i:SERIAL)-\d+"],
        contexts={"matrix": {"gpu": "h100"}, "needs": {"build": {"outputs": {"tag": "v7"}}}}).wait()

    assert job.log("Script")[-3:] == ["outer h100 v7 test app", "token=none oidc=none",
                                      "*** *** ***"]
    assert job.log("Action")[-4:] == [
        "RUNTIME_TOKEN=***", f"RESULTS_URL={github.server.home}/results/",
        f"CACHE_URL={github.server.home}/cache/", "CACHE_SERVICE_V2=True"]
    assert job.token not in runner.log()
    wait_until(lambda: not dockets(runner), "the job's record to go")


def test_a_step_gets_an_id_token(serve_one):
    github = serve_one()
    job = github.queue([{"name": "Ask", "run": """
        curl -fsS --cacert "$NODE_EXTRA_CA_CERTS" -o token.json \\
          -H "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" \\
          "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=cloud"
        grep -c '"value"' token.json
        """}], oidc=True).wait()
    assert job.log("Ask")[-1] == "1"
    routes = [request.route for request in github.requests]
    assert routes.index("steps_update") < routes.index("oidc")


def test_background_and_control_steps(serve_one, rendezvous):
    def add_controls(message):
        slow, endless, _ = message["steps"]
        slow["background"] = endless["background"] = True
        message["steps"][2:2] = [
            {"type": "backgroundStepControl", "id": new_guid(), "name": f"__{kind}",
             "displayName": kind, "controlType": kind, "stepIds": [target]}
            for kind, target in (("wait", "slow"), ("cancel", "endless"))]

    job = serve_one().queue([
        {"id": "slow", "name": "Slow", "run": rendezvous.barrier("both", 2)
         + '; echo n=7 >> "$GITHUB_OUTPUT"; echo slow'},
        {"id": "endless", "name": "Endless",
         "run": f"echo endless; {rendezvous.barrier('both', 2)}; sleep 600"},
        {"name": "Use", "run": "echo ${{ steps.slow.outputs.n }}"},
    ], spoil=add_controls).wait()

    assert job.conclusion == "succeeded"
    assert results(job)[1:-1] == [("Slow", "succeeded"), ("Endless", "canceled"),
                                  ("wait", "succeeded"), ("cancel", "succeeded"),
                                  ("Use", "succeeded")]
    assert (job.log("Slow")[-1], job.log("Use")[-1]) == ("slow", "7")
    assert "endless" in job.log("Endless") and "endless" not in job.log("Slow")
    assert job.step_states[job.step("Slow")["id"]]["is_background"]
    assert job.step_states[job.step("wait")["id"]]["background_control_step_ids"] == [
        job.step("Slow")["id"]]


@ON_BOTH
def test_an_action_is_resolved_for_each_job_and_downloaded_once(serve_one, enterprise_server):
    github = serve_one(enterprise_server=enterprise_server)
    github.add_action("acme/outer@v1", {"sub/action.yml": composite({"uses": "acme/inner@main"})})
    github.add_action("acme/inner@main", {"action.yml": composite("echo first")}, private=True)
    github.faults.script("tarball_object", 503, CUT_BEFORE)

    def last_line():
        job = github.queue([{"name": "Use", "uses": "acme/outer/sub@v1"}],
                           dependencies=["acme/inner@main:sha1-0"]).wait()
        errors = [line for line in job.log() if line.startswith("##[error]")]
        return errors[-1] if job.conclusion == "failed" else job.log("Use")[-1]

    assert last_line() == "first"
    downloads = len(github.calls("tarball"))
    assert last_line() == "first"
    assert len(github.calls("tarball")) == downloads
    assert not any("authorization" in call.headers for call in github.calls("tarball_object"))

    github.add_action("acme/inner@main", {"action.yml": composite("echo moved")}, private=True)
    assert last_line() == "moved"
    # What is stored is of no use to a job that GitHub does not let have it.
    del github.actions["acme/inner@main"]
    assert "repository not found" in last_line()


def test_an_archive_that_is_not_one_fails_the_set_up(serve_one):
    github = serve_one()
    github.add_action("acme/broken@v1", {"action.yml": composite("true")}).tarball = b"no archive"
    job = github.queue([{"uses": "acme/broken@v1"}]).wait()
    assert results(job) == [("Set up job", "failed")]
    assert "cannot unpack its archive" in job.annotations[0]["message"]


@ON_BOTH
def test_a_malformed_job_is_completed_with_the_reason(serve_one, enterprise_server):
    github = serve_one(enterprise_server=enterprise_server)
    for spoil, reason in (
            (lambda message: message["steps"][0].update(type="loop"), "step type 'loop'"),
            (lambda message: message.update(steps=None), "no list of steps"),
            (lambda message: message.update(contextData={"github": {"t": 9}}), "context 'github'")):
        job = github.queue(["true"], spoil=spoil).wait()
        assert (job.conclusion, results(job)) == ("failed", [("Set up job", "failed")])
        assert reason in job.log("Set up job")[0]
    assert github.queue(["true"]).wait().conclusion == "succeeded"


def test_a_job_without_a_token_cannot_be_completed_and_frees_its_runner(serve_one, runner):
    github = serve_one()
    job = github.queue(["true"], spoil=lambda message: message.update(resources={}))
    wait_until(lambda: "can neither be run nor completed" in runner.log(), "the complaint")
    job.take_away()
    assert github.queue(["true"]).wait().conclusion == "succeeded"


def test_cancelling_runs_the_steps_that_ask_for_it(serve_one, rendezvous):
    job = serve_one().queue([{"name": "Stuck", "run": rendezvous.gate("stuck")},
                             {"name": "Next", "run": "true"},
                             {"name": "Tidy", "if": "cancelled()", "run": "true"}])
    rendezvous.wait_for("stuck")
    job.cancel()
    assert job.wait().conclusion == "canceled"
    assert results(job)[1:-1] == [("Stuck", "canceled"), ("Next", "skipped"), ("Tidy", "succeeded")]


@ON_BOTH
def test_the_lease_is_renewed_and_its_loss_kills_the_job(serve_one, rendezvous, enterprise_server):
    github = serve_one(enterprise_server=enterprise_server, lease=9)
    github.faults.script("job_lease" if enterprise_server else "renewjob", 503, CUT_AFTER)
    job = github.queue([rendezvous.gate("stuck"),
                        {"if": "always()", "run": rendezvous.signal("on")}])
    rendezvous.wait_for("stuck")
    renewals = job.renewals
    wait_until(lambda: job.renewals > renewals, "a renewal")
    job.take_away()
    wait_until(lambda: rendezvous.waiting("stuck") == 0, "the step to be killed")
    github.settings.lease = 600
    assert github.queue(["true"]).wait().conclusion == "succeeded"
    assert not rendezvous.arrivals("on")


def test_a_job_whose_first_renewal_is_refused_does_not_start(serve_one, rendezvous):
    github = serve_one()
    github.faults.script("renewjob", 401)
    job = github.queue([rendezvous.signal("ran")]).wait()
    assert job.conclusion == "failed" and "did not let this runner keep" in job.log()[0]
    assert not rendezvous.arrivals("ran")


def test_stopping_the_daemon_fails_the_job(serve_one, runner, rendezvous):
    job = serve_one().queue([rendezvous.gate("stuck")])
    rendezvous.wait_for("stuck")
    assert runner.stop() == 0
    assert job.conclusion == "failed"
    assert any("shutdown signal" in line for line in job.log())
    assert not dockets(runner)


def test_a_result_that_github_did_not_take_outlives_the_daemon(serve_one, runner):
    github = serve_one()
    github.faults.script("completejob", 503, times=ALWAYS)
    job = github.queue(["true"], outputs={"answer": "42"})
    github.wait_for_calls("completejob")
    assert runner.stop() == 0
    assert job.state == "running"
    github.faults.clear()
    runner.serve()
    assert (job.wait().conclusion, job.outputs) == ("succeeded", {"answer": "42"})
    assert [conclusion for _, conclusion in results(job)] == ["succeeded"] * 3


def test_a_refusal_after_an_outage_is_not_taken_for_a_completion(serve_one):
    github = serve_one()
    github.faults.script("completejob", 503, 400)
    job = github.queue(["true"]).wait()
    assert job.conclusion == "succeeded" and not job.steps
