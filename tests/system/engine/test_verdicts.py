"""A request that the container policy refuses is not the job's own failure."""

import pytest

from fixtures.engine import BUSYBOX
from fixtures.job import workflow_of


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_refusal_is_the_runners_and_an_error_of_the_container_is_the_jobs(runner, engine):
    def verdict(script, keys=""):
        done = runner.run(workflow_of(f"- run: {script}", keys), status=1)
        return done.job("main")["verdict"]["kind"]

    assert verdict("echo", f"container: {{image: {BUSYBOX}, options: --privileged}}") == "runner"
    assert verdict("echo", f"container: {{image: {BUSYBOX}, volumes: ['/etc:/host']}}") == "runner"
    assert verdict(f"docker run --pid host {BUSYBOX} true") == "runner"
    assert verdict(f"docker run {BUSYBOX} false") == "job"
    runner.configure(containers={"pull": "never"})
    assert verdict("echo", "container: localhost/absent") == "runner"
    runner.configure(pool_defaults={"container_images": ["rocm/*"]})
    assert verdict("echo", f"container: {BUSYBOX}") == "runner"
