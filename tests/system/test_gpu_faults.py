"""A GPU's fault, as Gitea hears of it."""

from fixtures.health import nvidia_node
from fixtures.runner import WORKFLOW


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
