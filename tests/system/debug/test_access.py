"""Who gets in, and what happens when no session can be opened."""

import json
import os
import socket
import subprocess

import pytest

from fixtures.job import run_job, workflow_of
from fixtures.runner import WORKFLOW
from fixtures.ssh import fingerprint, job_lines, wait_for_text
from fixtures.support import PATIENCE, is_listening, wait_until

POOL = [{"name": "gpu", "gpus": 8, "debug_on_failure": True}]


def give_key(gitea, person):
    for key in gitea.api("GET", "/user/keys"):
        gitea.api("DELETE", f"/user/keys/{key['id']}")
    gitea.api("POST", "/user/keys", {"title": "laptop", "key": person.public_key.read_text()})


def serve(node, gitea):
    node.configure(pool=POOL)
    node.register(gitea)
    node.serve()


def is_idle(node):
    return not node.status()["jobs"]


def test_a_failed_step_on_gitea_admits_the_actor_alone(node, gitea, alice, bob):
    give_key(gitea, alice)
    node.configure(debug={"retry_passes": True})
    serve(node, gitea)
    repository = gitea.repository({WORKFLOW: workflow_of("- run: test -e fixed", label="gpu")})
    session = alice.session(lambda: repository.log("main"))

    refused = bob.join(node).run("true", status=255)
    assert "Permission denied (publickey)" in refused.stderr
    password = session.run("true", "-o", "PreferredAuthentications=password", status=255)
    assert "Permission denied (publickey)" in password.stderr
    assert session.says("echo $GITHUB_REPOSITORY") == repository.full_name

    # Gitea drops a job that it has not heard of for a while, and notes here when it last did.
    def heard():
        return repository.api("GET", "/actions/tasks")["workflow_runs"][0]["updated_at"]

    wait_until(lambda: any("login from" in line for line in repository.log("main")), "the login")
    for _ in range(2):
        before = heard()
        wait_until(lambda: heard() != before, "a sign of life")
    assert repository.job("main")["status"] == "in_progress"

    session.run("touch fixed; gpu-runner retry")
    assert repository.result("main") == "success"
    log = "\n".join(repository.log("main"))
    assert f"login from 127.0.0.1 with the key {fingerprint(alice.key)} ({gitea.user})" in log
    assert log.count("Debug session: refused 127.0.0.1") == 2
    assert f"Host key: {fingerprint(alice.known_hosts)}" in log


def test_a_cancel_on_gitea_ends_the_session_and_its_processes(node, gitea, alice, scratch):
    give_key(gitea, alice)
    serve(node, gitea)
    repository = gitea.repository({WORKFLOW: workflow_of("""
        - run: exit 1
        - if: always()
          run: echo "> $(pgrep -cf 'slee[p] 4321')"
        """, label="gpu")})
    session = alice.join(node)
    session.run("setsid nohup sleep 4321 >/dev/null 2>&1 &")
    terminal = session.terminal()
    assert terminal.ask("pgrep -cf '^sleep 4321'") == "1"
    repository.cancel("main")
    terminal.expect("The job was stopped")
    wait_until(lambda: is_idle(node), "the job to end")
    assert "> 0" in job_lines(node)
    assert not is_listening(int(session.port))


def on(event):
    return {WORKFLOW: workflow_of("- run: exit 1", label="gpu").replace("on: push", f"on: {event}")}


def outcome(node, job):
    """The log, once the job has announced a session or said why it has none."""
    def decided():
        log = "\n".join(job_lines(node, job))
        return ("ssh -p" in log or "No debug session" in log) and log

    return wait_until(decided, "a session or a refusal")


def test_a_rerun_on_gitea_opens_a_session_but_not_for_who_filed_the_issue(node, gitea, alice, bob):
    give_key(gitea, alice)
    node.configure(pool=[{"name": "gpu", "gpus": 8, "debug_on_rerun": True}],
                   debug={"authorized_keys": bob.public_key})
    node.register(gitea)
    node.serve()
    repository = gitea.repository(on("issues"))
    repository.set_secret("ACTIONS_STEP_DEBUG", "true")
    repository.api("POST", "/issues", {"title": "It fails"})
    assert repository.result("main") == "failure"
    assert not any("ebug session" in line for line in job_lines(node))

    repository.rerun("main")
    assert "Permission denied" in alice.join(node, 2).run("true", status=255).stderr
    bob.join(node, 2).run("gpu-runner continue")


def test_an_agit_pull_request_counts_as_a_fork_and_a_branch_does_not(node, gitea, alice, scratch):
    node.configure(debug={"authorized_keys": alice.public_key})
    serve(node, gitea)
    repository = gitea.repository(on("pull_request"))
    script = """
        git clone -q "$0" clone; cd clone; echo new >file; git add file
        git -c user.name=a -c user.email=a@example.invalid commit -qm Propose
        git push -q origin HEAD:refs/for/main/topic"""
    env = {**os.environ, "GIT_SSL_CAINFO": str(gitea.ca_file), "GIT_CONFIG_COUNT": "1",
           "GIT_CONFIG_KEY_0": "http.extraHeader",
           "GIT_CONFIG_VALUE_0": f"Authorization: token {gitea.token}"}
    subprocess.run(["sh", "-ec", script, repository.url], cwd=scratch, check=True, env=env)
    assert "from a fork" in outcome(node, 1)

    repository.commit({"other": "new"}, new_branch="own")
    repository.api("POST", "/pulls", {"title": "Own", "head": "own", "base": "main"})
    alice.join(node, 2).run("gpu-runner continue")


def test_debug_forks_admits_no_commenter(node, gitea, alice):
    give_key(gitea, alice)
    node.configure(pool=[{**POOL[0], "debug_forks": True}])
    node.register(gitea)
    node.serve()
    repository = gitea.repository(on("issue_comment"))
    repository.commit({"file": "new"}, new_branch="topic")
    pull = repository.api("POST", "/pulls", {"title": "Topic", "head": "topic", "base": "main"})
    repository.api("POST", f"/issues/{pull['number']}/comments", {"body": "Try it"})
    log = outcome(node, 1)
    assert f"{gitea.user} is not admitted" in log and "ssh -p" not in log


def test_two_sessions_do_not_collide_and_a_third_is_refused(node, debug_job, alice):
    node.configure(debug={"max_sessions": 2})
    processes, sessions = [], []
    for number in (1, 2):
        processes.append(debug_job(f"- {{run: exit 1, env: {{N: {number}}}}}", label="gpu"))
        sessions.append(alice.join(node, number))
    facts = [each.says("echo $N $GPU_RUNNER_GPUS").split() for each in sessions]
    assert [number for number, _ in facts] == ["1", "2"] and facts[0][1] != facts[1][1]
    assert len({line.split()[2] for line in alice.known_hosts.read_text().splitlines()}) == 2
    assert debug_job("- run: exit 1").wait(PATIENCE) == 1
    wait_for_text(node, "debug.max_sessions", 3)

    sessions[0].run("gpu-runner continue")
    assert processes[0].wait(PATIENCE) == 1
    assert sessions[1].says("echo $N; gpu-runner continue >/dev/null") == "2"
    assert processes[1].wait(PATIENCE) == 1


def refusal(runner, *arguments):
    job = run_job(runner, """
        - uses: mxschmitt/action-tmate@v3
        - run: exit 3
        """, "--debug-on-failure", *arguments, status=1)
    assert job.results[:2] == ["success", "failure"]
    assert sum("No debug session" in line for line in job.lines) == 2
    return "\n".join(job.lines)


def test_without_a_usable_key_there_is_no_session(runner, alice, scratch):
    assert "--debug-key FILE.pub" in refusal(runner)
    cut = alice.public_key.read_text().split()[1][:-8]
    (scratch / "keys").write_text(
        f"# ours\nssh-ed25519 {cut}\ncommand=\"x\" {alice.public_key.read_text()}")
    runner.configure(debug={"authorized_keys": scratch / "keys"})
    log = refusal(runner, "--debug-key", alice.key, "--debug-key", scratch / "absent")
    assert f"Line 2, 3 of {scratch}/keys is no public key" in log
    assert "is a private key" in log and "absent" in log
    assert alice.key.read_text().split("\n")[1] not in log


def test_what_the_node_lacks_is_named(runner, alice):
    runner.configure(debug={"authorized_keys": alice.public_key})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        runner.configure(debug={"first_port": port, "last_port": port})
        assert f"no port from {port} to {port} is free" in refusal(runner)
    runner.configure(debug={"relay": "node@127.0.0.1:9"})
    assert "Connection refused" in refusal(runner)
    runner.configure(debug={"sshd": "/nowhere/sshd"})
    assert "install openssh-server" in refusal(runner)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_fork_gets_a_session_only_where_the_pool_says_so(runner, alice, scratch, allowed):
    runner.configure(pool=[{"name": "cpu", "debug_on_failure": True, "debug_forks": allowed}],
                     debug={"authorized_keys": alice.public_key, "connect_timeout": "1s"})
    (scratch / "event.json").write_text(json.dumps(
        {"number": 5, "pull_request": {"number": 5, "head": {"repo": {"full_name": "else/fork"}}}}))
    runner.run(workflow_of("- run: exit 1").replace("on: push", "on: pull_request"),
               "--event", "pull_request", "--payload", scratch / "event.json", status=1)
    log = "\n".join(job_lines(runner))
    assert ("ssh -p" in log, "from a fork" in log) == (allowed, not allowed)
