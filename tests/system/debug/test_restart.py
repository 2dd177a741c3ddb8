"""A debug session outlives the daemon."""

from fixtures.job import workflow_of
from fixtures.runner import WORKFLOW
from fixtures.ssh import job_lines
from fixtures.support import wait_until
from fixtures.survival import wait_for_no_leaks


def test_an_open_shell_goes_on_and_a_new_one_gets_in(node, gitea, alice):
    node.configure(pool=[{"name": "gpu", "gpus": 8, "debug_on_failure": True}],
                   debug={"authorized_keys": alice.public_key, "retry_passes": True})
    node.register(gitea)
    node.serve()
    repository = gitea.repository({WORKFLOW: workflow_of("- run: test -e fixed", label="gpu")})
    session = alice.session(lambda: repository.log("main"))
    terminal = session.terminal()
    terminal.type("word=kept\n")
    assert terminal.ask("echo $word") == "kept"

    node.kill()
    assert terminal.ask("echo $word") == "kept"
    node.serve()

    assert terminal.ask("touch fixed; echo $word") == "kept"
    session.run("gpu-runner retry")
    assert repository.result("main") == "success"
    assert sum("ssh -p" in line for line in repository.log("main")) == 1
    wait_for_no_leaks(node)


def test_the_next_daemon_hears_of_a_session_that_opened_meanwhile(node, gitea, alice, rendezvous):
    node.configure(pool=[{"name": "gpu", "gpus": 8, "debug_on_failure": True}],
                   debug={"authorized_keys": alice.public_key})
    node.register(gitea)
    node.serve()
    steps = f"""
        - run: |
            {rendezvous.gate("away")}
            exit 1
        """
    repository = gitea.repository({WORKFLOW: workflow_of(steps, label="gpu")})
    rendezvous.wait_for("away")
    node.kill()
    rendezvous.open("away")
    session = alice.session(lambda: job_lines(node))
    assert "the job's own failure" not in session.says("gpu-runner status")

    node.serve()
    wait_until(lambda: "the job's own failure" in session.says("gpu-runner status"), "the verdict")
    session.run("gpu-runner abort", status=None)
    assert repository.result("main") == "failure"
    wait_for_no_leaks(node)
