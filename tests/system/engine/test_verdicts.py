"""A node that cannot run a container says why, and the job is not blamed."""

import pytest

from fixtures.engine import BUSYBOX, on_engines
from fixtures.host import arrange_host
from fixtures.job import Journal, run_job, workflow_of

pytestmark = on_engines("docker26")


def verdict(runner, script, keys=""):
    done = runner.run(workflow_of(f"- run: {script}", keys), status=1)
    return done.job("main")["verdict"]["kind"]


def test_a_refusal_is_the_runners_and_an_error_of_the_container_is_the_jobs(runner, engine):
    assert verdict(runner, f"docker run --device /dev/fuse {BUSYBOX} true") == "runner"
    assert "the pool's devices" in Journal(runner).text
    assert verdict(runner, f"docker run {BUSYBOX} false") == "job"
    runner.configure(containers={"pull": "never"})
    assert verdict(runner, "echo", "container: localhost/absent") == "runner"
    runner.configure(pool_defaults={"container_images": ["rocm/*"]})
    assert verdict(runner, "echo", f"container: {BUSYBOX}") == "runner"


LACKS = {
    "Install Docker or Podman": "mount --bind /dev/null /usr/sbin/dockerd",
    "dockerd does not start: failed to": """
        printf '#!/bin/sh\\necho failed to mount overlay >&2; exit 1' >{scratch}/dockerd
        chmod 755 {scratch}/dockerd; mount --bind {scratch}/dockerd /usr/sbin/dockerd
        """,
}


@pytest.mark.parametrize("message", LACKS)
def test_what_the_node_lacks_is_named(runner, engine, scratch, message):
    arrange_host(runner, LACKS[message].format(scratch=scratch))
    assert verdict(runner, "echo", f"container: {BUSYBOX}") == "runner"
    (error,) = Journal(runner).annotations("error")
    assert message in error
    run_job(runner, "- run: 'true'")


def test_a_state_folder_on_a_private_mount_works(runner, engine):
    arrange_host(runner, f"""
        mkdir -p {runner.state}; mount --bind {runner.state} {runner.state}
        mount --make-private {runner.state}; mount -o remount,bind,nosuid,nodev {runner.state}
        """)
    assert run_job(runner, '- run: echo "> in"', keys=f"container: {BUSYBOX}").said == ["in"]
