"""A further step in a container, against `docker exec`."""

import re
import subprocess

from fixtures.engine import BUSYBOX
from fixtures.images import program
from fixtures.job import run_job

STEPS = 20


def test_a_step_costs_no_more_than_docker_exec(bench, runner, engine):
    """A step's cost is the time in the journal from the start of one step to that of the next, over
    20 steps that run `true`. `docker exec` runs `sh -c true` as often, straight on the engine's
    socket, in a container of the same image. Five rounds in turn; the medians are compared.
    """
    docker = [program("docker"), "-H", engine.host]

    def call(*arguments):
        subprocess.run([*docker, *arguments], env=runner.env, check=True, capture_output=True)

    def step():
        job = run_job(runner, "- run: 'true'\n" * (STEPS + 1), keys=f"container: {BUSYBOX}")
        starts = re.findall(r'(\d+) \d+ E \{"type":"step_started","name":"Run true"', job.text)
        return (int(starts[STEPS]) - int(starts[0])) / 1e6 / STEPS

    def by_hand():
        return bench.seconds(lambda: [call("exec", "plain", "sh", "-c", "true")
                                      for _ in range(STEPS)]) / STEPS

    call("run", "-d", "--name", "plain", BUSYBOX, "tail", "-f", "/dev/null")
    ours, theirs = bench.alternate(step, by_hand)
    bench.hold(f"a step in a container / docker exec, on {engine.kind}", ours / theirs,
               f"{ours * 1000:.0f} ms against {theirs * 1000:.0f} ms", at_most=1)
