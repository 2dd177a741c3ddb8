"""A second `docker build` of an unchanged Dockerfile, in a new job, against the first."""

import re

from fixtures.engine import BUSYBOX
from fixtures.job import Journal, workflow_of
from fixtures.runner import WORKFLOW

# In the place of installing packages and compiling: many files, and work for a processor.
DOCKERFILE = f"""
FROM {BUSYBOX}
RUN mkdir /packages && for n in $(seq 2000); do head -c 100000 /dev/urandom >/packages/$n; done
COPY source /source
RUN cat /source /packages/* | gzip >/program
"""
STEPS = """
    - uses: actions/checkout@v4
    - {name: Build, run: docker build -t built .}
    - {name: After, run: 'true'}
    """


def test_a_second_build_is_five_times_as_fast(bench, runner, engine):
    """The time of the step in the journal, which includes the engine's start and taking the cache.
    Each of three rounds has a new repository; the medians are compared.
    """
    projects = []

    def build():
        runner("run", WORKFLOW, cwd=projects[-1])
        starts = re.findall(r'(\d+) \d+ E \{"type":"step_started","name":"(?:Build|After)"',
                            Journal(runner).text)
        return (int(starts[1]) - int(starts[0])) / 1e6

    def first_build():
        projects.append(runner.repository(
            {WORKFLOW: workflow_of(STEPS), "Dockerfile": DOCKERFILE, "source": "text"}))
        return build()

    first, second = bench.alternate(first_build, build, rounds=3)
    bench.hold(f"a first docker build / a second in a new job, on {engine.kind}", first / second,
               f"{first:.1f} s against {second:.1f} s", at_least=5)
