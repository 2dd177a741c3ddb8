"""Container jobs, against the same work on the host's engine."""

import collections
import re
import subprocess

import pytest

from fixtures.engine import BUSYBOX, on_all_engines
from fixtures.images import Image, busybox, digest, layer
from fixtures.job import run_job, workflow_of
from fixtures.neighbours import Run, job_of
from fixtures.runner import WORKFLOW

STEPS = 20
JOBS = 8


@pytest.fixture(scope="module")
def large():
    """1 GB in 50,000 files and 10 layers, above busybox()."""
    return Image(*busybox().layers, *(
        layer({f"opt/{part}/{n // 100}/{n}": b"%09d\n" % n * 2000 for n in range(5000)})
        for part in range(10)))


@pytest.fixture(scope="module")
def pushed(registry, large):
    return registry.push("bench/large:1", large)


def docker(runner, engine, script):
    """Runs a shell script whose `docker` is the host's engine."""
    subprocess.run(engine.shell(script), env=runner.env, check=True, stdout=subprocess.DEVNULL)


def test_a_job_costs_at_most_a_second_more_than_docker_run(bench, runner, engine, large, pushed):
    """All of `gpu-runner run` for one step in an image that the node has, with the default check
    for a newer one, against `docker run --rm` of that image. Five rounds in turn.
    """
    folder = runner.repository({WORKFLOW: workflow_of("- run: 'true'", f"container: {pushed}")})
    runner("run", WORKFLOW, cwd=folder)
    loaded = engine.load("localhost/large:1", large)
    ours, theirs = bench.alternate(
        lambda: bench.seconds(lambda: runner("run", WORKFLOW, cwd=folder)),
        lambda: bench.seconds(lambda: docker(runner, engine, f"docker run --rm {loaded} true")))
    docker(runner, engine, f"docker rmi {loaded}")
    bench.hold(f"a one-step container job / (docker run + 1 s), on {engine.name}",
               ours / (theirs + 1), f"{ours:.2f} s against {theirs:.2f} s", at_most=1)


def test_jobs_at_once_share_one_copy(bench, runner, engine, registry, rendezvous, large, pushed):
    """The store starts empty. Each job's folder is measured while all are in their step."""
    earlier = len(registry.log.read_text())
    runner.configure(node={"cpu_jobs": JOBS})
    run = Run(runner, {"main": job_of(rendezvous.busybox_gate("up"), container=pushed,
                                      strategy={"matrix": {"n": list(range(JOBS))}})})
    seconds = bench.seconds(lambda: rendezvous.wait_for("up", JOBS))
    used = subprocess.check_output(["du", "-sB1", "--count-links", *runner.state.glob("jobs/*/")],
                                   text=True)
    rendezvous.open("up")
    assert run.verdicts() == {"main": "success"}

    fetched = collections.Counter(
        re.findall(r'"GET /v2/\S+/blobs/(\S+) HTTP', registry.log.read_text()[earlier:]))
    del fetched[digest(large.description)]
    assert len(fetched) == len(large.layers)
    bench.hold(f"downloads of a layer for {JOBS} jobs at once, on {engine.name}",
               max(fetched.values()), f"all ran after {seconds:.1f} s", at_most=1)
    bench.hold(f"MB of disk for each of them, on {engine.name}",
               max(int(line.split()[0]) for line in used.splitlines()) / 1e6, at_most=20)


@on_all_engines
def test_a_step_costs_no_more_than_docker_exec(bench, runner, engine):
    """A step's cost is the time in the journal from the start of one step to that of the next, over
    20 steps that run `true`. `docker exec` runs `sh -c true` as often, straight on the engine's
    socket, in a container of the same image. Five rounds in turn; the medians are compared.
    """
    def step():
        job = run_job(runner, "- run: 'true'\n" * (STEPS + 1), keys=f"container: {BUSYBOX}")
        starts = re.findall(r'(\d+) \d+ E \{"type":"step_started","name":"Run true"', job.text)
        return (int(starts[STEPS]) - int(starts[0])) / 1e6 / STEPS

    def by_hand():
        script = "docker exec plain sh -c true\n" * STEPS
        return bench.seconds(lambda: docker(runner, engine, script)) / STEPS

    docker(runner, engine, f"docker run -d --name plain {BUSYBOX} tail -f /dev/null")
    ours, theirs = bench.alternate(step, by_hand)
    bench.hold(f"a step in a container / docker exec, on {engine.name}", ours / theirs,
               f"{ours * 1000:.0f} ms against {theirs * 1000:.0f} ms", at_most=1)
