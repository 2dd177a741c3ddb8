"""The stand-in accepts what the official runner sent, and answers as github.com did."""

import json
import os
import re

import pytest

from fixtures.github import captures, keys
from fixtures.github.broker import BILLING_OWNER
from fixtures.github.messages import job_message
from fixtures.github.probe import Probe, call, connect
from fixtures.github.shapes import local_target, recorded_shapes

pytestmark = pytest.mark.usefixtures("data")


@pytest.fixture
def recorded():
    return {exchange["name"]: exchange for exchange in captures.exchanges()}


def assert_no_invention(ours, theirs, path=""):
    """Each key that the stand-in sends is one that GitHub sent, with a value of that type."""
    assert type(ours) is type(theirs), path
    if isinstance(ours, dict):
        for key in ours:
            assert key in theirs, f"{path}.{key}"
            assert_no_invention(ours[key], theirs[key], f"{path}.{key}")
    elif isinstance(ours, list) and ours:
        assert_no_invention(ours[0], theirs[0], path)


def replaced(document, changes):
    text = json.dumps(document)
    for pattern, value in changes.items():
        text = re.sub(pattern, value, text)
    return json.loads(text)


def assert_same_answer(answer, exchange):
    assert answer.status == exchange["response"]["status"], exchange["name"]
    if "json" in exchange["response"]:
        assert_no_invention(answer.json, exchange["response"]["json"])
    elif "omitted" not in exchange["response"]:
        assert answer.body == b""


def repeat(github, exchange, token, changes=None):
    """Sends a recorded request, with its placeholders changed by {pattern: value}."""
    sent = replaced(exchange["request"], changes or {})
    answer = call(github, sent["method"], github.server.home + local_target(sent["url"]), token,
                  sent.get("json"), sent["headers"])
    assert_same_answer(answer, exchange)
    return answer


def test_shapes_are_known_for_each_recorded_call():
    assert set(recorded_shapes()) >= {
        "tenant_lookup", "connection_data", "list_pools", "find_agents", "add_agent",
        "delete_agent", "create_session", "poll", "acknowledge", "delete_session", "acquirejob",
        "renewjob", "completejob", "steps_update", "step_log_url", "step_log_metadata",
        "job_log_url", "job_log_metadata", "summary_url", "summary_metadata", "resolve_actions"}


def test_registration_and_removal(github, recorded):
    url = {"https://github.com/acme/app": github.url}
    admin = repeat(github, recorded["tenant lookup to register"],
                   f"RemoteAuth {github.registration_token()}", url).json["token"]
    repeat(github, recorded["connectionData, first call (serviceDefinitions trimmed)"], admin)
    repeat(github, recorded["list pools"], admin)
    assert repeat(github, recorded["find agent, name free"], admin).json["count"] == 0
    modulus = keys.public_parameters(keys.some_key().public_key())["modulus"]
    agent = repeat(github, recorded["add agent"], admin, {"PLACEHOLDERA+==": modulus}).json
    labels = recorded["add agent"]["response"]["json"]["labels"]
    assert sorted(each["name"] for each in agent["labels"]) == sorted(e["name"] for e in labels)
    assert repeat(github, recorded["find agent, name taken"], admin).json["count"] == 1

    admin = repeat(github, recorded["tenant lookup to remove"],
                   f"RemoteAuth {github.removal_token()}", url).json["token"]
    repeat(github, recorded["delete agent"], admin)
    assert not github.runners()


def test_discovery_gives_the_recorded_routes(github, recorded):
    def routes(document):
        return {each["identifier"]: (each["displayName"], each["relativePath"])
                for each in document["locationServiceData"]["serviceDefinitions"]
                if each["serviceType"] == "distributedtask"}

    exchange = recorded["connectionData, first call (serviceDefinitions trimmed)"]
    answer = repeat(github, exchange, github.tokens.issue("admin"))
    assert routes(answer.json) == routes(exchange["response"]["json"])


def test_oauth(github, recorded):
    probe = Probe(github)
    assert_same_answer(probe.oauth(), recorded["access token"])
    refusals = {"OAuth, bad signature": probe.oauth(key=keys.some_key())}
    probe.runner.deleted = True
    refusals["OAuth, runner removed"] = probe.oauth()
    for name, answer in refusals.items():
        assert_same_answer(answer, recorded[name])
        assert answer.json == recorded[name]["response"]["json"]


def test_a_job_from_poll_to_completion(make_github, recorded):
    github = make_github(poll_hold=0)
    probe = Probe(github)
    session = repeat(github, recorded["create session"], probe.token).json["sessionId"]
    ids = {r"00000000-0000-4000-8000-3\d+": session}
    repeat(github, recorded["idle poll"], probe.token, ids)
    job = github.queue_message(captures.read_json(captures.CAPTURES / "jobs/echo/message.json"))
    repeat(github, recorded["job poll"], probe.token, ids)
    offer = {**ids, job.id: job.request_id, "O_PLACEHOLDER": BILLING_OWNER}
    repeat(github, recorded["acknowledge"], probe.token, offer)
    message = repeat(github, recorded["acquirejob"], probe.token, offer).body.decode()
    assert not re.search(r"(https|wss)://[\w.-]*githubusercontent\.com/[^u]", message)
    repeat(github, recorded["renewjob"], job.token)
    repeat(github, recorded["delete agent while it runs a job"],
           github.tokens.issue("admin", probe.runner.scope), {"agents/1073": "agents/1071"})
    job.cancel()
    repeat(github, recorded["cancellation poll"], probe.token, ids)

    repeat(github, recorded["WorkflowStepsUpdate, finished"], job.token)
    for kind in ("Step", "Job"):
        url = repeat(github, recorded[f"Get{kind}LogsSignedBlobURL"], job.token).json["logs_url"]
        upload = recorded[f"{kind.lower()} log blob PUT"]
        sent = upload["request"]
        assert_same_answer(call(github, "PUT", url, None, sent["text"].encode(), sent["headers"]),
                           upload)
        repeat(github, recorded[f"Create{kind}LogsMetadata"], job.token)
    completion = next(each for name, each in recorded.items() if name.startswith("completejob")
                      and each["request"]["json"]["jobId"] == job.id)
    repeat(github, completion, job.token)
    assert job.conclusion == "succeeded" and "hello" in job.log()

    repeat(github, recorded["delete session"], probe.token)
    probe.runner.deleted = True
    gone = repeat(github, recorded["poll, runner removed"], probe.token, ids)
    assert gone.json == recorded["poll, runner removed"]["response"]["json"]


def test_every_recorded_completion_is_accepted(github, recorded):
    completions = [each for name, each in recorded.items() if name.startswith("completejob")]
    assert len(completions) == 7
    for number, exchange in enumerate(completions):
        body = exchange["request"]["json"]
        job = github.queue([], jobId=body["jobId"], plan={"planId": body["planId"]},
                           billingOwnerId=body["billingOwnerId"])
        Probe(github, f"runner-{number}").start(job)
        repeat(github, exchange, job.token)
        assert job.conclusion == body["conclusion"]


def test_actions_resolve(github, recorded):
    exchange = recorded["resolve actions"]
    plan, job_id = re.search("build/(.*)/jobs/([^/]*)", exchange["request"]["url"]).groups()
    job = github.queue([], jobId=job_id, plan={"planId": plan})
    github.add_action("actions/checkout@v4", {"action.yml": "name: x"})
    repeat(github, exchange, job.token)


def test_built_messages_have_only_recorded_keys():
    theirs = captures.read_json(captures.CAPTURES / "jobs/echo/message.json")
    ours = job_message(["echo hello"])
    # Pairs and variables differ by their nature.
    for key in ("contextData", "variables"):
        assert set(ours.pop(key)) <= set(theirs[key])
    assert ours.pop("actionsEnvironment") is None
    assert_no_invention(ours, theirs)


class Feed:
    def __init__(self, github, token):
        self._connection = connect(github, github.server.home)
        self._connection.request("GET", "/results/_ws/ingest.sock", headers={
            "Authorization": f"Bearer {token}", "User-Agent": "probe/1", "Upgrade": "websocket",
            "Connection": "Upgrade", "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="})
        # The example of RFC 6455.
        assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in self._connection.sock.recv(4096)

    def _frame(self, first, payload):
        mask = os.urandom(4)
        masked = bytes(byte ^ mask[index % 4] for index, byte in enumerate(payload))
        head = bytes([first, 0xFE]) + len(payload).to_bytes(2, "big")
        self._connection.send(head + mask + masked)

    def send(self, document):
        text = json.dumps(document).encode()
        self._frame(0x01, text[:20])
        self._frame(0x80, text[20:])

    def close(self):
        self._frame(0x88, b"")
        assert self._connection.sock.recv(2) == b"\x88\x00"
        self._connection.close()


@pytest.mark.parametrize("name", ["success", "failure", "cancellation", "masking"])
def test_all_that_the_official_runner_reported_is_accepted(github, name):
    message, requests = captures.conversations()[name]
    job = github.queue([], jobId=message["jobId"], plan=message["plan"],
                       billingOwnerId=message["billingOwnerId"])
    Probe(github).start(job)
    feed, urls = Feed(github, job.token), {}
    for sent in requests:
        if sent["method"] == "WS":
            feed.send(sent["body"])
        elif sent["method"] == "PUT":
            answer = call(github, "PUT", urls[sent["path"]], None, sent["body"].encode(),
                          sent["headers"])
            assert answer.status == 201
        elif re.search("twirp|renewjob|completejob", sent["path"]):
            answer = call(github, "POST", github.server.home + local_target(sent["path"]),
                          job.token, sent["body"], sent["headers"])
            assert answer.status in (200, 204), answer.body
            for key in {"logs_url", "summary_url"} & set(sent["stand_in_reply"].get("body", ())):
                urls["/" + sent["stand_in_reply"]["body"][key].split("/", 3)[3]] = answer.json[key]
    feed.close()
    assert job.state == "completed"
    assert job.log("Set up job")[0] == job.log()[0] == job.live_lines()[0]
