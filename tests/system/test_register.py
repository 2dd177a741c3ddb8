"""`register` and `unregister`, and what they say about bad input."""

import json
import stat

import pytest

from fixtures.support import NOWHERE, make_certificate, wait_until


def registration_files(runner):
    return sorted(runner.state.glob("registrations/*.json"))


def register(runner, url, token, *arguments, **options):
    return runner("register", "--url", url, "--token", "-", *arguments, stdin=token, **options)


def test_registers_and_keeps_its_credentials_private(runner, gitea):
    done = runner.register(gitea, "--name", "node-7", "--labels", "lab,rack-2", "--json")

    assert done.json == {"forge": "gitea", "url": gitea.url, "name": "node-7",
                         "labels": ["lab", "rack-2"]}
    assert [each["name"] for each in gitea.runners()] == ["node-7"]
    [file] = registration_files(runner)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert json.loads(file.read_text())["credentials"]["token"] not in done.out + done.err
    assert gitea.registration_token() not in done.out + done.err + file.read_text()


def test_takes_a_repository_url_and_stores_no_private_key(runner, gitea, scratch):
    bundle = scratch / "bundle.pem"
    bundle.write_text((gitea.folder / "key.pem").read_text() + gitea.ca_file.read_text())

    done = register(runner, gitea.repository().url + "/", gitea.registration_token(),
                    "--ca-file", bundle, "--json")

    assert done.json["url"] == gitea.url
    assert "PRIVATE KEY" not in registration_files(runner)[0].read_text()


def test_trusts_the_certificates_of_the_system(runner, gitea):
    register(runner, gitea.url, gitea.registration_token(),
             env={"SSL_CERT_FILE": str(gitea.ca_file)})
    assert len(gitea.runners()) == 1


def test_refuses_a_wrong_token(runner, gitea):
    token = "wrong-token-" * 3
    done = register(runner, gitea.url, token, "--ca-file", gitea.ca_file, status=1)
    assert "registration token" in done.err and token not in done.err
    assert len(done.err.splitlines()) == 1
    assert not registration_files(runner)


def test_refuses_an_untrusted_certificate(runner, gitea, scratch):
    other_ca, _ = make_certificate(scratch)
    for arguments in ([], ["--ca-file", other_ca]):
        done = register(runner, gitea.url, gitea.registration_token(), *arguments, status=1)
        assert "not trusted" in done.err and "--ca-file" in done.err
    assert not gitea.runners()


def test_refuses_a_certificate_for_another_name(runner, gitea):
    done = register(runner, f"https://localhost:{gitea.port}", gitea.registration_token(),
                    "--ca-file", gitea.ca_file, status=1)
    assert "hostname mismatch" in done.err


@pytest.mark.parametrize("url, token, arguments, status, message", [
    (NOWHERE, "t", [], 1, "cannot connect to 127.0.0.1:9"),
    (NOWHERE, "t", ["--forge", "github"], 2, "must name a repository"),
    (NOWHERE, "t", ["--forge", "gitlab"], 2, "--forge"),
    (NOWHERE, "t", ["--ca-file", "missing.pem"], 2, "missing.pem"),
    (NOWHERE, "t", ["--ca-file", "config.toml"], 2, "no certificate"),
    (NOWHERE, "\n", [], 2, "token"),
    ("127.0.0.1:9", "t", [], 2, "https://"),
    ("http://me:hunter2@127.0.0.1:9", "t", [], 2, "without a user"),
])
def test_explains_bad_input(runner, url, token, arguments, status, message):
    done = register(runner, url, token, *arguments, status=status)
    assert message in done.err and "hunter2" not in done.err
    assert not registration_files(runner)


def test_says_when_a_server_is_no_forge(runner, meddler):
    meddler.meddle = lambda *_: (200, b"<html>Welcome</html>")
    done = register(runner, meddler.url, "token", "--name", "second", status=1)
    assert "not that of a runner service" in done.err
    assert len(meddler.calls("Register")) == 1


def test_registers_once_for_each_name(runner, gitea):
    runner.register(gitea, "--name", "a")
    assert "already registered" in runner.register(gitea, "--name", "a", status=1).err
    runner.register(gitea, "--name", "b")
    assert sorted(each["name"] for each in gitea.runners()) == ["a", "b"]


def test_unregisters_only_what_is_named(runner, gitea):
    assert "no registration" in runner("unregister", status=1).err
    runner.register(gitea, "--name", "a")
    runner.register(gitea, "--name", "b")

    assert "--name b" in runner("unregister", "--url", gitea.url, status=2).err
    assert "--name a" in runner("unregister", "--name", "c", status=2).err
    assert "/-/admin/actions/runners" in runner("unregister", "--name", "a").out
    assert runner("unregister", "--json").json["name"] == "b"
    assert not registration_files(runner)


def test_unregister_removes_the_credentials_that_a_kill_left_in_a_draft(runner, gitea):
    runner.register(gitea)
    [file] = registration_files(runner)
    draft = file.with_name(f"{file.name}.new-0123abcd")
    draft.write_text(file.read_text())

    runner("unregister")

    assert not draft.exists()


@pytest.mark.parametrize("change, message", [
    ({"format": 2}, "use a newer gpu-runner"),
    ({"forge": "later"}, "use a newer gpu-runner"),
    ({"credentials": None}, "is damaged"),
])
def test_serve_refuses_a_registration_that_it_cannot_read(runner, gitea, change, message):
    runner.register(gitea)
    [file] = registration_files(runner)
    text = json.dumps({**json.loads(file.read_text()), **change})
    file.write_text(text)

    assert message in runner("serve", status=1).err
    assert file.read_text() == text


def test_a_runner_that_the_forge_has_deleted_is_refused(daemon, gitea):
    daemon.wait_for_forge("online")
    gitea.api("DELETE", f"/admin/actions/runners/{gitea.runners()[0]['id']}")

    assert "register again" in daemon.wait_for_forge("refused")["detail"]
    wait_until(lambda: "register again" in daemon.log())
    assert daemon.stop() == 0
