"""actions/checkout against a real Gitea over HTTPS, and `run` as root in a user's repository."""

import base64
import os

import pytest

from fixtures.runner import WORKFLOW
from fixtures.support import git, write_files

USER_ID = 4242


@pytest.fixture
def node(runner, gitea):
    runner.register(gitea)
    runner.serve()
    return runner


def assert_succeeds(repository, job):
    assert repository.result(job) == "success", "\n".join(repository.log(job))
    return repository.log(job)


def test_private_repository_with_fetch_and_push_from_a_step(node, gitea):
    repository = gitea.repository({"data.txt": "first\n"})
    repository.tag("v1")
    commit = repository.commit({"data.txt": "second\n", WORKFLOW: """
        on: {push: {branches: [main]}}
        jobs:
          build:
            runs-on: cpu
            steps:
              - uses: actions/checkout@v6
              - run: |
                  echo "at $(git rev-parse HEAD) $(git branch --show-current) $(cat data.txt)"
                  echo "origin $(git remote get-url origin) depth $(git rev-list --count HEAD)"
                  git fetch --unshallow --tags
                  echo "after $(git describe --tags --abbrev=0)"
                  git config --get-regexp extraheader
                  echo pushed > data.txt
                  git -c user.name=test -c user.email=test@example.invalid commit -qam Push
                  git push origin HEAD:from-job
        """})
    log = assert_succeeds(repository, "build")
    assert f"at {commit} main second" in log
    assert f"origin {repository.url} depth 1" in log
    assert "after v1" in log
    assert f"http.{gitea.url}/.extraheader AUTHORIZATION: basic ***" in log
    assert repository.api("GET", "/raw/data.txt?ref=from-job", raw=True) == "pushed\n"


def test_another_repository_needs_a_token_that_may_read_it_even_when_mirrored(node, gitea):
    other = gitea.repository({"other.txt": "from the other one\n"})
    repository = gitea.repository({"README": ""})
    repository.set_secret("READER", gitea.token)
    checkout = f"{{repository: {other.full_name}, path: other, token: '${{{{ %s }}}}'}}"
    repository.commit({WORKFLOW: f"""
        on: push
        jobs:
          allowed:
            runs-on: cpu
            steps:
              - uses: actions/checkout@v4
                with: {checkout % "secrets.READER"}
              - run: cat other/other.txt
          refused:
            runs-on: cpu
            needs: allowed
            steps:
              - uses: actions/checkout@v4
                with: {checkout % "github.token"}
        """})
    assert "from the other one" in assert_succeeds(repository, "allowed")
    assert repository.result("refused") == "failure"
    assert "the server refused the token" in "\n".join(repository.log("refused"))

    stored = [path.read_bytes() for path in (node.state / "store").rglob("*") if path.is_file()]
    assert stored
    encoded = base64.b64encode(f"x-access-token:{gitea.token}".encode())
    for secret in (gitea.token.encode(), encoded):
        assert not any(secret in content for content in stored)


def test_pull_request_is_checked_out_detached(node, gitea):
    repository = gitea.repository({WORKFLOW: """
        on: pull_request
        jobs:
          build:
            runs-on: cpu
            steps:
              - uses: actions/checkout@v4
              - run: echo "$(git rev-parse HEAD --abbrev-ref HEAD | xargs) $(git branch -r | xargs)"
        """})
    commit = repository.commit({"new.txt": "new\n"}, new_branch="topic")
    repository.api("POST", "/pulls", {"title": "Topic", "head": "topic", "base": "main"})
    assert f"{commit} HEAD pull/1/head" in assert_succeeds(repository, "build")


def test_an_untrusted_certificate_is_named(runner, gitea):
    repository = gitea.repository({"README": ""}, private=False)
    done = runner.run(f"""
        on: push
        jobs:
          build:
            runs-on: cpu
            steps:
              - uses: actions/checkout@v4
                with: {{github-server-url: '{gitea.url}', repository: {repository.full_name}}}
        """, status=1)
    assert f"cannot fetch {repository.url}" in done.err
    assert "certificate" in done.err
    assert "Trying again" not in done.err


def fingerprint(folder):
    def describe(path):
        status = path.lstat()
        return (status.st_uid, status.st_mode, status.st_nlink, status.st_mtime_ns,
                status.st_ctime_ns, path.is_file() and path.read_bytes())

    return {path: describe(path) for path in (folder, *folder.rglob("*"))}


def test_root_leaves_a_users_private_repository_untouched(root, runner):
    folder = runner.repository({"data.txt": "committed\n", WORKFLOW: """
        on: push
        jobs:
          build:
            runs-on: cpu
            steps:
              - uses: actions/checkout@v4
              - run: echo "holds $(cat data.txt) after $(git log -1 --format=%s)"
        """})
    git(folder, "gc", "-q")
    git(folder, "commit", "--allow-empty", "-m", "Loose")
    write_files(folder, {"data.txt": "edited\n"})
    for path in (folder, *folder.rglob("*")):
        os.chown(path, USER_ID, USER_ID)
        path.chmod(path.stat().st_mode & 0o700)
    before = fingerprint(folder)
    sudo = {"SUDO_UID": str(USER_ID), "SUDO_GID": str(USER_ID), "SUDO_USER": "someone"}

    done = runner("run", "--json", WORKFLOW, cwd=folder, env=sudo)
    assert "holds committed after Loose" in done.err
    assert "uncommitted changes" in done.err
    assert "holds edited" in runner("run", "--json", WORKFLOW, "--dirty", cwd=folder, env=sudo).err
    assert fingerprint(folder) == before
