"""The stand-in refuses what is wrong, and keeps GitHub's rules where no recording shows them."""

import base64
import http.client
import io
import json
import tarfile
import time

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.padding import MGF1, OAEP
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fixtures.github import keys
from fixtures.github.blobs import signed_url
from fixtures.github.broker import BILLING_OWNER
from fixtures.github.faults import CUT_AFTER, CUT_BEFORE
from fixtures.github.messages import text_token
from fixtures.github.probe import Probe, call
from fixtures.github.results import UPDATES
from fixtures.github.runners import new_guid


def violation(github):
    """Takes the one violation that the test has caused."""
    assert len(github.violations) == 1, github.violations
    return github.violations.pop()


def ids(job):
    return {"planId": job.plan, "jobId": job.id}


def test_a_wrong_assertion_is_a_violation(github):
    probe, now = Probe(github), int(time.time())
    for changes, words in [({"algorithm": "RS256"}, "alg"), ({"aud": github.web_url}, "aud"),
                           ({"sub": new_guid()}, "sub"), ({"exp": now + 600}, "lasts")]:
        assert probe.oauth(**changes).status == 400
        assert words in violation(github)
    serial = new_guid()
    assert [probe.oauth(jti=serial).status for _ in range(2)] == [200, 400]
    assert "used before" in violation(github)


def test_skew_and_expiry_are_honest_refusals(github):
    probe = Probe(github)
    probe.token = probe.oauth().json["access_token"]
    assert probe.open_session().status == 201
    assert probe.open_session().status == 409
    github.settings.clock_skew = 3000
    assert probe.poll().status == 401
    assert "Current server time is" in probe.oauth().json["error_description"]


def test_wrong_reports_are_violations(github):
    probe = Probe(github)
    job = probe.start(github.queue([]))
    complete, update = github.job_url + "completejob", github.server.home + UPDATES
    done = {**ids(job), "billingOwnerId": BILLING_OWNER}
    step = {"external_id": new_guid(), "number": 1, "name": "x", "status": "completed",
            "conclusion": 2, "started_at": None, "completed_at": None}
    states = {"workflow_run_backend_id": job.plan, "workflow_job_run_backend_id": job.id,
              "change_order": 1, "steps": [step]}
    for url, token, body, words in [
            (github.job_url + "renewjob", probe.token, ids(job), "kind listener"),
            (github.run_url + "renewjob", job.token, ids(job), "no such call"),
            (complete, job.token, {**done, "conclusion": "failed", "jobId": new_guid()}, "jobId"),
            (complete, job.token, {**done, "result": "failed"}, "conclusion"),
            (complete, job.token, {**done, "conclusion": "cancelled"}, "cancelled"),
            (update + "WorkflowStepsUpdate", job.token, states, "status")]:
        assert call(github, "POST", url, token, body).status >= 400
        assert words in violation(github)
    assert job.state == "running"


def test_a_key_that_no_recording_has_is_a_violation(github, data):
    probe = Probe(github)
    call(github, "POST", github.broker_url + "session", probe.token,
         {**probe.session_body(), "OwnerName": "x"})
    assert "no recording has '.OwnerName'" in violation(github)


def test_a_job_that_is_not_acquired_goes_back(make_github):
    github = make_github(requeue_after=0)
    job, probe = github.queue([]), Probe(github)
    probe.open_session()
    first = probe.poll()
    assert probe.acquire(first).status == 409
    github.settings.requeue_after = 60
    second = probe.poll()
    assert [probe.acquire(second).status for _ in range(2)] == [200, 409]
    assert job.misses == 1


def test_the_version_floor_refuses_the_poll_not_the_session(make_github):
    probe = Probe(make_github(version_floor="2.337.0"))
    assert probe.open_session().status == 201
    assert probe.poll().json["errorKind"] == "RunnerVersionTooOld"


def test_append_blobs(github):
    url = signed_url(github, "log")

    def put(suffix, body, **headers):
        named = {"x-ms-blob-" + name.replace("_", "-"): value for name, value in headers.items()}
        return call(github, "PUT", url + suffix, None, body, named).status

    assert put("", b"", type="AppendBlob") == 201
    assert [put("&comp=appendblock", b"a", condition_appendpos="0") for _ in "12"] == [201, 412]
    assert put("&comp=appendblock", b"") == 400 and "0 bytes" in violation(github)
    assert [put("&comp=appendblock&seal=true", b"b") for _ in "12"] == [201, 409]
    assert github.blobs["log"].blocks == [b"a", b"b"]
    assert call(github, "PUT", url.replace("%3a", "%3A"), None, b"x").status == 403
    assert "query was changed" in violation(github)


def test_a_tarball_lies_on_a_host_that_must_see_no_token(github):
    job = github.queue([])
    action = github.add_action("acme/tool@v1", {"action.yml": "name: tool"})
    url = f"{github.server.home}/_codeload/acme/tool/tar.gz/{action.sha}"
    target = call(github, "GET", url, job.github_token).headers["Location"]
    with tarfile.open(fileobj=io.BytesIO(call(github, "GET", target).body)) as archive:
        assert archive.getnames()[1].endswith("/action.yml")
    assert call(github, "GET", target, job.github_token).status == 403
    assert "another host" in violation(github)


def test_faults(github):
    probe = Probe(github)
    github.faults.script("create_session", 429, CUT_BEFORE, CUT_AFTER)
    assert probe.open_session().headers["Retry-After"] == "1"
    for has_session in (False, True):
        with pytest.raises((http.client.HTTPException, OSError)):
            probe.open_session()
        assert bool(probe.runner.session) == has_session
    assert not github.faults.pending()

    def draws():
        github.faults.at_random(0.05, seed=7)
        return [github.faults.draw("poll") for _ in range(2000)]

    assert draws() == draws() and 70 < sum(map(bool, draws())) < 130


def test_an_app_gets_a_token_through_the_proxy(make_github):
    github = make_github(host="acme.ghe.com")
    app, now = github.app(), int(time.time())
    url = f"https://api.acme.ghe.com/app/installations/{app.installation_id}/access_tokens"
    claims = {"iss": app.client_id, "iat": now - 60, "exp": now + 480}
    assert call(github, "POST", url, keys.make_jwt(claims, keys.some_key())).status == 401
    token = call(github, "POST", url, keys.make_jwt(claims, app.key)).json["token"]
    path = "/orgs/acme/actions/runners/registration-token"
    assert call(github, "POST", github.api_url + path, token).status == 201
    assert call(github, "POST", f"{github.web_url}/api/v3{path}", token).status == 404
    assert "the API is at" in violation(github)
    with pytest.raises(OSError, match="403"):
        call(github, "GET", "https://elsewhere.invalid/")
    assert "the proxy was asked" in violation(github)


def test_scale_sets_share_a_label_up_to_their_capacities(make_github):
    github = make_github(poll_hold=0)
    admin = github.tokens.issue("admin", "orgs/acme")

    def manage(path, body):
        url = f"{github.tenant_url}_apis/runtime/runnerscalesets{path}?api-version=6.0-preview"
        return call(github, "POST", url, admin, body)

    def poll(session, capacity):
        return call(github, "GET", session["messageQueueUrl"], session["messageQueueAccessToken"],
                    headers={"Accept": "application/json; api-version=6.0-preview",
                             "X-ScaleSetMaxCapacity": str(capacity)})

    labels = [{"type": "System", "name": "gpu-2"}]
    made = [manage("", {"name": name, "runnerGroupId": 1, "labels": labels}) for name in "aba"]
    assert [each.status for each in made] == [200, 200, 400]
    first, second = (manage(f"/{number}/sessions", {"ownerName": "x"}).json for number in (1, 2))
    assert manage("/1/sessions", {"ownerName": "y"}).status == 409
    jobs = [github.queue([], labels=[label]) for label in ("GPU-2", "gpu-4", "gpu-2", "gpu-2")]
    assert poll(first, 0).status == 202
    message = poll(first, 2).json
    assert message["statistics"]["totalAssignedJobs"] == 2
    assert poll(first, 0).json == message
    poll(second, 8)
    assert [job.scale_set and job.scale_set.name for job in jobs] == ["a", None, "a", "b"]

    config = manage("/1/generatejitconfig", {"name": "r", "workFolder": "_work"}).json
    files = json.loads(base64.b64decode(config["encodedJITConfig"]))
    assert json.loads(base64.b64decode(files[".runner"]))["Ephemeral"] == "True"


def test_enterprise_server_encrypts_its_messages(make_github):
    github = make_github(enterprise_server=True)
    job, probe = github.queue([]), Probe(github)

    def pool(method, path, version, body=None, area="tasks"):
        media = f"application/json; api-version={version}-preview.1"
        return call(github, method, f"{github.tenant_url}_apis/{area}/pools/1/{path}", probe.token,
                    body, {"Accept": media, "Content-Type": media,
                           "X-TFS-FedAuthRedirect": "Suppress"})

    pool("POST", "sessions", "5.1", probe.session_body(), area="distributedtask")
    assert "not the discovered one" in violation(github)
    session = pool("POST", "sessions", "5.1", probe.session_body()).json
    probe.session = session["sessionId"]
    key = probe.key.decrypt(base64.b64decode(session["encryptionKey"]["value"]),
                            OAEP(MGF1(hashes.SHA256()), hashes.SHA256(), None))
    message = pool("GET", f"messages{probe.query()}&disableUpdate=true", "6.0").json
    cipher = Cipher(algorithms.AES(key), modes.CBC(base64.b64decode(message["iv"])))
    plain = cipher.decryptor().update(base64.b64decode(message["body"]))
    body = json.loads(plain[:-plain[-1]].decode("utf-8-sig"))
    assert (body["messageType"], body["jobId"]) == ("PipelineAgentJobRequest", job.id)


def test_text_with_expressions_becomes_one_format_call():
    assert text_token("${{ a.b }}") == {"type": 3, "expr": "a.b"}
    assert text_token("it's {${{ a }}} ${{ b }}")["expr"] == "format('it''s {{{0}}} {1}', a, b)"
