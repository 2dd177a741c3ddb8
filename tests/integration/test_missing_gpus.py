"""A node that has lost a GPU, or part of its driver, works with what there is."""

import os
import shutil

from fixtures.gpus import GPU_IS_LOST
from fixtures.health import gpus_of_next_job, nvidia_node, program, states
from fixtures.job import run_job, workflow_of

UNKNOWN_ERROR = 999


def node_that_counts_on_both(runner):
    driver = nvidia_node(runner)
    runner.configure(node={"gpus": driver.addresses},
                     pool=[{"name": "gpu", "gpus": 1}, {"name": "pair", "gpus": 2}])
    return driver


def test_the_settings_may_count_on_a_gpu_that_the_driver_has_lost(runner):
    driver = node_that_counts_on_both(runner)
    driver.set(0, nvmlDeviceGetUUID=GPU_IS_LOST)
    assert gpus_of_next_job(runner) == [driver.addresses[1]]
    pair = runner.run(workflow_of("- run: 'true'", label="pair"), status=1).job("main")
    assert "too few GPUs are in service for pool pair" in pair["verdict"]["message"]
    assert "GPU is lost" in pair["verdict"]["message"]
    runner.serve()
    assert states(runner, "status") == ["free"]


def test_a_quarantined_card_is_missed_until_it_is_released(runner):
    driver = node_that_counts_on_both(runner)
    runner("gpus", "quarantine", 1, "--reason", "it smokes")
    shutil.rmtree(driver.folder / "1")
    assert f"GPU {driver.uuids[1]} is missing, and was quarantined: it smokes" in runner("gpus").err
    assert gpus_of_next_job(runner) == [driver.addresses[0]]
    assert f"{driver.uuids[1]} is not in" in runner("gpus", "release", driver.uuids[1]).out
    assert f"node.gpus names '{driver.addresses[1]}'" in runner("gpus", status=2).err


def test_a_card_that_answers_with_an_unknown_error_gets_no_job(runner):
    driver = nvidia_node(runner)
    driver.set(0, status=UNKNOWN_ERROR)
    assert gpus_of_next_job(runner) == [driver.addresses[1]]


def test_the_node_that_cuda_would_make_is_made_for_it(root, runner, gpu_nodes):
    gpu_nodes.nvidia(runner)
    os.unlink("/dev/nvidia-uvm")
    program(runner, "nvidia-modprobe", "exit 1")
    assert "/dev/nvidia-uvm is missing" in runner("gpus").err
    program(runner, "nvidia-modprobe", '[ "$*" = "-u -c 0" ] && mknod /dev/nvidia-uvm c 1 5')
    run_job(runner, "- run: true </dev/nvidia-uvm", label="gpu")
