"""A job without GPUs takes neither the memory nor the CPUs of one with GPUs."""

import os
import pathlib
import signal
import subprocess
import time

import pytest

from fixtures.engine import BUSYBOX, on_engines
from fixtures.neighbours import Run, job_of
from fixtures.sanitizers import not_with_sanitizers
from fixtures.support import PATIENCE, missing, wait_until

CGROUPS = pathlib.Path("/sys/fs/cgroup")
NODE_MIB = 1024


def need_controller(name):
    if not (CGROUPS / name).is_dir():
        missing("with version 2 alone the test sandbox has no controllers; test_vm.py covers that")


@pytest.fixture
def small_node(gpu_nodes, scratch, make_runner):
    """One GPU and NODE_MIB of memory. Gives the options for Run."""
    need_controller("memory")
    gpu_nodes.amd(count=1)
    node = CGROUPS / "memory" / scratch.name
    node.mkdir()
    (node / "memory.limit_in_bytes").write_text(f"{NODE_MIB}M")
    if (node / "memory.memsw.limit_in_bytes").exists():
        (node / "memory.memsw.limit_in_bytes").write_text(f"{NODE_MIB}M")
    yield {"preexec_fn": lambda: (node / "cgroup.procs").write_text("0")}
    make_runner.close_all()
    subprocess.run(["find", CGROUPS, "-depth", "-type", "d", "-path", f"*/{scratch.name}*",
                    "-delete"], stderr=subprocess.DEVNULL)


def holding(mebibytes, then):
    """A step with one process that has this much memory while it runs a shell command."""
    return {"shell": "python3 {0}",
            "run": f"import os\nheld = b'x' * ({mebibytes} << 20)\nassert os.system({then!r}) == 0"}


def wide_build(processes):
    """Small ones, as of `make -j`. It ends when one of them is killed."""
    one = "python3 -c 'import time; held = b\"x\" * (30 << 20); time.sleep(600)'"
    return f"for n in $(seq {processes}); do {one} & done; wait -n"


@not_with_sanitizers("the node has little memory")
@pytest.mark.parametrize("greed, jobs", [
    (wide_build(16), 1),
    (holding(700, "true"), 1),
    ("head -c 900M /dev/zero >/dev/shm/file", 1),
    (wide_build(6), 3),
    ("head -c 200M /dev/zero >/dev/shm/file; sleep 600", 3),
], ids=["make", "one", "shm", "several makes", "several shm"])
def test_a_build_that_takes_too_much_fails_alone(runner, rendezvous, small_node, greed, jobs):
    full = rendezvous.barrier("full", jobs + 1)
    run = Run(runner, {
        "train": job_of(holding(600, f"{full} && {rendezvous.gate('over')}"), label="gpu-1"),
        "build": job_of(full, greed, strategy={"matrix": {"n": list(range(jobs))}}),
        "after": job_of(rendezvous.signal("after"), needs="build", **{"if": "always()"}),
    }, **small_node)
    rendezvous.wait_for("after")
    rendezvous.open("over")
    assert run.verdicts()["train"] == "success"
    assert "Verdict: out of host memory" in run.log


@not_with_sanitizers("the node has little memory")
@pytest.mark.parametrize("place", ["process", "shm"])
def test_a_gpu_job_gets_back_what_a_build_has_taken(runner, rendezvous, small_node, place):
    wait = rendezvous.barrier("taken", 2)
    build = (holding(500, f"{wait} && sleep 600") if place == "process"
             else f"head -c 500M /dev/zero >/dev/shm/file; {wait}; sleep 600")
    grow = {"shell": "python3 {0}", "run": "import time\nheld = []\nfor _ in range(70):\n"
                                           "    held.append(b'x' * (10 << 20)); time.sleep(0.02)"}
    run = Run(runner, {"train": job_of(wait, grow, label="gpu-1"), "build": job_of(build)},
              **small_node)
    assert run.verdicts() == {"train": "success", "build": "out_of_memory"}


@not_with_sanitizers("the node has little memory")
def test_a_build_may_use_the_memory_that_a_gpu_job_leaves(runner, rendezvous, small_node):
    meet = rendezvous.barrier("both", 2)
    build = job_of("head -c 300M /dev/zero >/dev/shm/file", holding(300, f"{meet} && sleep 1"))
    run = Run(runner, {"train": job_of(meet, "sleep 1", label="gpu-1"), "build": build},
              **small_node)
    assert run.verdicts() == {"train": "success", "build": "success"}


@on_engines("docker26")
def test_an_images_build_is_killed_first_too(runner, rendezvous, engine, gpu_nodes):
    need_controller("memory")
    gpu_nodes.amd(count=1)
    wait = "until grep -qx 1000 /proc/self/oom_score_adj; do sleep 0.1; done"
    files = {"image/action.yml": "runs: {using: docker, image: Dockerfile}",
             "image/Dockerfile": f'FROM {BUSYBOX}\nRUN {wait}\nCMD ["true"]'}
    run = Run(runner, {
        "train": job_of(rendezvous.barrier("built", 2), label="gpu-1"),
        "build": job_of({"uses": "actions/checkout@v4"}, {"uses": "./image"},
                        rendezvous.barrier("built", 2))}, files=files)
    assert run.verdicts() == {"train": "success", "build": "success"}


def cpu_ticks(process):
    fields = pathlib.Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def test_a_gpu_job_keeps_its_cpu_beside_a_wide_build(runner, rendezvous, gpu_nodes, scratch):
    """All on one CPU, whose time is compared: other load on the machine takes from both alike."""
    need_controller("cpu")
    gpu_nodes.amd(count=1)

    def spin(name, count):
        loop = f"taskset -c {max(os.sched_getaffinity(0))} sh -c 'while :; do :; done' {name}"
        return f"for n in $(seq {count}); do setsid {loop} & done; {rendezvous.gate('over')}"

    def spinning(name):
        command = ["pgrep", "-f", f"^sh -c .* {name}$"]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    ours, theirs = f"{scratch.name}-train", f"{scratch.name}-build"
    meet = rendezvous.barrier("go", 2)
    run = Run(runner, {"train": job_of(meet, spin(ours, 1), label="gpu-1"),
                       "build": job_of(meet, spin(theirs, 8))})
    wait_until(lambda: len(spinning(ours)) == 1 and len(spinning(theirs)) == 8, "the loops")
    groups = [spinning(ours), spinning(theirs)]
    before = [sum(map(cpu_ticks, group)) for group in groups]

    def used():
        return [sum(map(cpu_ticks, group)) - first for group, first in zip(groups, before)]

    wait_until(lambda: sum(used()) >= 50, "half a second of the CPU")
    train, build = used()
    rendezvous.open("over")
    assert run.verdicts() == {"train": "success", "build": "success"}
    assert train > 3 * build


def test_waiting_jobs_are_cancelled_on_a_few_threads(runner, rendezvous):
    runner.configure(node={"cpu_jobs": 1})
    job = job_of(rendezvous.gate("hold"), strategy={"matrix": {"n": list(range(250))}})
    run = Run(runner, {"first": job, "second": job})
    rendezvous.wait_for("hold")
    wait_until(lambda: len(list(runner.state.glob("jobs/*"))) == 500, "all jobs to wait")
    assert len(os.listdir(f"/proc/{run.process.pid}/fd")) < 600
    run.process.send_signal(signal.SIGINT)
    threads, deadline = 0, time.monotonic() + PATIENCE
    while run.process.poll() is None and time.monotonic() < deadline:
        threads = max(threads, len(os.listdir(f"/proc/{run.process.pid}/task")))
        time.sleep(0.001)
    assert set(run.verdicts().values()) == {"cancelled"}
    assert threads < 10
    assert runner("history", "--json").json["count"] == 500
