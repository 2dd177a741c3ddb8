"""A GPU's fault, as GitHub hears of it."""

from fixtures.health import nvidia_node, states


def test_the_verdict_is_in_the_last_steps_log_and_an_annotation(github, runner, rendezvous):
    driver = nvidia_node(runner, count=1)
    runner.configure(pool=[{"name": "gpu", "labels": ["gpu"], "gpus": 1}])
    github.register(runner)
    runner.serve()
    job = github.queue([{"run": f"{rendezvous.gate('job')}; exit 1"}], labels=["gpu"])
    rendezvous.wait_for("job")
    driver.raise_xid(0, 79)
    rendezvous.open("job")
    job.wait()
    assert job.conclusion == "failed"
    assert "Verdict: GPU fault" in job.log("Complete job")[-1]
    assert any(line.startswith("Usage: CPU time") for line in job.log("Complete job"))
    assert f"GPU {driver.addresses[0]}: Xid 79" in job.annotations[-1]["message"]
    assert states(runner, "status") == ["quarantined"]
