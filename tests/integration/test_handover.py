"""A GPU goes to the next job only when the driver shows it empty."""

import os
import shutil
import subprocess

import pytest

from fixtures.health import (ENDED_PROCESS, GIB, BackgroundRun, gpus_of_next_job, nvidia_node,
                             states)
from fixtures.support import wait_until


@pytest.mark.parametrize("leftover, gone", [({"used": 3 * GIB}, {"used": GIB}),
                                            ({"processes": ENDED_PROCESS}, {"processes": ""})],
                         ids=["memory", "process"])
def test_a_leftover_holds_back_the_next_lease_but_not_the_result(runner, rendezvous, leftover,
                                                                 gone):
    driver = nvidia_node(runner, count=1, handover_timeout="10m")
    driver.set(0, used=GIB)
    run = BackgroundRun(runner, f"""
        on: push
        jobs:
          first:
            runs-on: gpu
            steps:
              - run: {rendezvous.gate("first")}
          without_gpu:
            needs: first
            runs-on: cpu
            steps:
              - run: 'true'
          second:
            needs: first
            runs-on: gpu
            steps:
              - run: {rendezvous.signal("second")}
        """)
    rendezvous.wait_for("first")
    driver.set(0, **leftover)
    rendezvous.open("first")
    run.wait_for_log("without_gpu | Result: success")
    assert states(runner) == ["leased"], "the lock is still held"
    assert "Waiting for room" in run.log() and not rendezvous.arrivals("second")
    driver.set(0, **gone)
    assert run.finish().job("second")["result"] == "success"
    assert states(runner) == ["free"]


def leak(runner, driver, rendezvous):
    run = BackgroundRun.of_script(runner, rendezvous.gate("job"))
    rendezvous.wait_for("job")
    driver.set(0, used=2 * GIB)
    rendezvous.open("job")
    return run


def test_a_gpu_that_never_comes_clean_is_quarantined(runner, rendezvous):
    driver = nvidia_node(runner, handover_timeout="300ms")
    assert leak(runner, driver, rendezvous).finish().job("main")["result"] == "success"
    first, _ = runner("gpus", "--json").json["gpus"]
    assert first["state"] == "quarantined" and "still held 2.0 GiB of memory" in first["detail"]
    assert gpus_of_next_job(runner) == [driver.addresses[1]]


def test_a_hand_over_outlives_the_process_that_began_it(runner, rendezvous):
    driver = nvidia_node(runner, count=1, handover_timeout="10m")
    first = leak(runner, driver, rendezvous)
    first.wait_for_log("Result: success")
    first.process.kill()
    second = BackgroundRun.of_script(runner, "true")
    second.wait_for_log("is clearing: the last job left 2.0 GiB of memory")
    driver.set(0, used=0)
    assert second.finish().status == 0


def test_a_foreign_process_keeps_its_gpu_out_of_leases_and_is_named(runner):
    driver = nvidia_node(runner)
    driver.set(0, processes=os.getpid())
    assert gpus_of_next_job(runner) == [driver.addresses[1]]

    runner.serve()
    with open("/proc/self/comm") as file:
        name = file.read().strip()
    held, free = runner.status()["gpus"]
    assert (held["state"], free["state"]) == ("held", "free")
    assert held["processes"] == [{"pid": os.getpid(), "name": name}]
    assert f"used by {name} (pid {os.getpid()})" in runner("status").out
    assert states(runner) == ["held", "free"]
    driver.set(0, processes="")
    wait_until(lambda: states(runner, "status") == ["free", "free"], "the GPU to be free")


def test_a_foreign_process_that_came_during_a_job_is_no_fault_of_the_gpu(runner, rendezvous):
    driver = nvidia_node(runner, count=1, handover_timeout="200ms")
    run = BackgroundRun.of_script(runner, rendezvous.gate("job"))
    rendezvous.wait_for("job")
    driver.set(0, processes=os.getpid(), used=GIB)
    rendezvous.open("job")
    assert run.finish().status == 0
    assert states(runner) == ["free"], "no quarantine"


def test_a_desktop_does_not_hold_its_gpu_but_other_graphics_do(runner):
    driver = nvidia_node(runner)
    server = subprocess.Popen([shutil.copy(shutil.which("cat"), runner.folder / "Xorg")],
                              stdin=subprocess.PIPE)
    with server:
        driver.set(0, graphics=os.getpid())
        driver.set(1, graphics=f"{server.pid} {os.getpid()}")
        assert gpus_of_next_job(runner) == [driver.addresses[1]]
