"""Images from a registry: credentials, progress and the pull policy."""

import base64
import http.server
import json
import os
import socketserver
import threading

import pytest

from fixtures.engine import on_engines
from fixtures.images import busybox
from fixtures.job import run_job, workflow_of
from fixtures.registry import Registry

SHOW = '- run: echo "> $(cat /edition)"'


@pytest.fixture
def name():
    """One that the engine has not seen."""
    return f"team/{os.urandom(4).hex()}:latest"


def test_credentials_open_a_private_registry(runner, engine, private_registry, name):
    image = private_registry.push(name, busybox().plus({"edition": name}))
    keys = f"""
        container:
          image: {image.removesuffix(":latest")}
          credentials: {{username: {private_registry.user}, password: "${{{{ secrets.WORD }}}}"}}
        """
    job = run_job(runner, SHOW, "--secret", "WORD", env={"WORD": private_registry.password},
                  keys=keys)
    assert job.said == [name]
    assert any(line.endswith("Download complete") for line in job.lines)
    assert private_registry.password not in job.text

    # The copy that the node now has is no way around them.
    job = run_job(runner, SHOW, "--secret", "WORD=wrong-word", keys=keys, status=1)
    assert "its `credentials`" in job.annotations("error")[0]


def test_the_policy_says_when_to_pull(runner, engine, registry, name):
    def edition(pull, status=0):
        runner.configure(containers={"pull": pull})
        job = run_job(runner, SHOW, keys=f"container: {registry.host}/{name}", status=status)
        return (job.said + job.annotations("error"))[0]

    assert "Check the image's name" in edition("always", status=1)
    registry.push(name, busybox().plus({"edition": "first"}))
    assert "containers.pull" in edition("never", status=1)
    assert edition("missing") == "first"
    registry.push(name, busybox().plus({"edition": "second"}))
    assert edition("missing") == "first"
    assert edition("always") == "second"


def test_the_nodes_copy_serves_while_the_registry_is_away(runner, engine, scratch, name):
    with Registry(scratch) as registry:
        keys = "container: " + registry.push(name, busybox().plus({"edition": name}))
        assert run_job(runner, SHOW, keys=keys).annotations("warning") == []
    job = run_job(runner, SHOW, keys=keys)
    assert job.said == [name]
    assert "the node's copy is used" in job.annotations("warning")[0]


@pytest.mark.engine_on_host_network
@on_engines("docker26")
def test_the_policy_holds_without_a_sandbox(runner, engine, scratch, name):
    def edition(pull, status=0):
        runner.configure(containers={"pull": pull})
        return run_job(runner, SHOW, keys=f"container: {image}", status=status)

    runner.configure(sandbox={"isolation": "none"}, pool_defaults={"network": "host"})
    with Registry(scratch) as registry:
        image = registry.push(name, busybox().plus({"edition": "first"}))
        assert "containers.pull" in edition("never", status=1).annotations("error")[0]
        assert edition("missing").said == ["first"]
        registry.push(name, busybox().plus({"edition": "second"}))
        assert edition("missing").said == ["first"]
        assert edition("always").said == ["second"]
    assert "the node's copy is used" in edition("always").annotations("warning")[0]


def test_an_image_that_the_operator_loaded_is_used_as_it_is(runner, engine, registry, name):
    image = registry.push(name, busybox().plus({"edition": "the registry's"}))
    engine.load(image, busybox().plus({"edition": "the operator's"}))
    assert run_job(runner, SHOW, keys=f"container: {image}").said == ["the operator's"]


def test_a_digest_names_the_nodes_copy_while_the_registry_is_away(runner, engine, scratch, name):
    with Registry(scratch) as registry:
        image = registry.push(name, busybox().plus({"edition": name}))
        (pinned,) = run_job(runner, f"""
            - run: |
                docker pull {image}
                echo ">" $(docker inspect -f '{{{{index .RepoDigests 0}}}}' {image})
            """).said

    for pull in ("never", "missing", "always"):
        runner.configure(containers={"pull": pull})
        job = run_job(runner, SHOW, keys=f"container: {pinned}")
        assert job.said == [name]
    assert "the node's copy is used" in job.annotations("warning")[0]


def test_an_image_that_cannot_be_had_is_the_fault_of_whoever_named_it(runner, engine, registry,
                                                                      name):
    def verdict(keys):
        return runner.run(workflow_of(SHOW, keys), status=1).job("main")["verdict"]["kind"]

    runner.configure(pool=[{"name": "cpu", "image": f"{registry.host}/{name}"}])
    assert verdict("") == "runner"
    assert verdict(f"container: {registry.host}/{name}") == "job"


@pytest.mark.parametrize("server, image, credentials, sent", [
    ("https://github.com", "ghcr.io/a/b", None, "the-token"),
    ("https://github.com", "containers.pkg.github.com/a/b", None, "the-token"),
    ("https://github.com", "ghcr.io/a/b", {"username": "me", "password": "own-word"}, "own-word"),
    ("https://github.com", "ghcr.io.test/a/b", None, None),
    ("https://github.com", "listed.test/a/b", None, "the-token"),
    ("https://forge.test", "ghcr.io/a/b", None, None),
])
def test_which_registry_gets_the_jobs_token(runner, scratch, server, image, credentials, sent):
    """The host's engine is a stand-in that refuses each pull, and the job uses no action. So
    none of these hosts is asked."""
    logins = []

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            logins.append(base64.urlsafe_b64decode(self.headers.get("X-Registry-Auth", "e30=")))
            self.send_error(404)

        def log_message(self, *_):
            pass

    with socketserver.UnixStreamServer(str(scratch / "socket"), Refusing) as engine:
        threading.Thread(target=engine.serve_forever, args=(0.05,), daemon=True).start()
        runner.env["DOCKER_HOST"] = f"unix://{scratch}/socket"
        runner.configure(sandbox={"isolation": "none"}, pool_defaults={"network": "host"},
                         containers={"token_registries": ["listed.test"]}, actions={"url": server})
        container = {"image": image, **({"credentials": credentials} if credentials else {})}
        run_job(runner, SHOW, "--secret", "GITHUB_TOKEN=the-token",
                keys=f"container: {json.dumps(container)}", status=1)
        engine.shutdown()
    assert [json.loads(login).get("password") for login in logins] == [sent]
