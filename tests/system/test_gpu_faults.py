"""A GPU's fault, as Gitea hears of it."""

from fixtures.health import nvidia_node
from fixtures.runner import WORKFLOW
from fixtures.support import wait_until
from fixtures.survival_workflows import job_of, workflow_with


def test_the_verdict_reaches_gitea_and_the_next_job_avoids_the_gpu(runner, gitea, rendezvous):
    driver = nvidia_node(runner)
    runner.register(gitea)
    runner.serve()
    repository = gitea.repository()
    repository.commit({WORKFLOW: f"""
        on: push
        jobs:
          first:
            runs-on: gpu
            steps:
              - run: {rendezvous.gate("first")}; exit 1
          second:
            needs: first
            if: always()
            runs-on: gpu
            steps:
              - run: {rendezvous.signal("second", "$GPU_RUNNER_GPUS")}
        """})
    rendezvous.wait_for("first")
    driver.raise_xid(0, 79)
    rendezvous.open("first")
    assert rendezvous.wait_for("second") == [driver.addresses[1]]
    log = "\n".join(repository.log("first"))
    assert f"Verdict: GPU fault. GPU {driver.addresses[0]}: Xid 79" in log
    assert "Usage: CPU time" in log


def test_the_next_daemon_knows_that_a_jobs_gpu_has_died(runner, gitea, rendezvous):
    driver = nvidia_node(runner, count=1, fault_grace="10m")
    runner.register(gitea)
    runner.serve()
    repository = gitea.repository(workflow_with(job=job_of(rendezvous.gate("hung"), "gpu")))
    rendezvous.wait_for("hung")
    driver.raise_xid(0, 79)
    wait_until(lambda: "is quarantined" in runner.log(), "the quarantine")
    runner.kill()
    runner.configure(health={"fault_grace": "100ms"})
    runner.serve()

    assert repository.result("job") == "failure"
    assert f"GPU fault. GPU {driver.addresses[0]}: Xid 79" in "\n".join(repository.log("job"))
    runner("gpus", "release", driver.addresses[0])
    later = gitea.repository(workflow_with(job=job_of("exit 1", "gpu")))
    assert later.result("job") == "failure"
    assert "Verdict: the job's own failure" in "\n".join(later.log("job"))
