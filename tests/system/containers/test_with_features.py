"""A job's container together with caches, artifacts, submodules, sudo and a private network."""

import pytest

from fixtures.checkouts import sh
from fixtures.clients import (ACTION, chain, digest, download, make_files, provide_clients,
                              said_by_all, upload, use)
from fixtures.engine import BUSYBOX, OLD, on_engines
from fixtures.host import need_owner_mapping
from fixtures.images import glibc
from fixtures.job import Journal, run_job, workflow_of
from fixtures.runner import WORKFLOW


@pytest.mark.parametrize("engine, network", [("docker26", "private"), ("podman5", "host")],
                         indirect=["engine"])
def test_caches_and_artifacts_pass_between_container_jobs(runner, engine, network):
    provide_clients(runner).configure(pool=[{"name": "cpu", "network": network}])
    tools = glibc("bash", "tar", "gzip", libraries_of=("node",)).plus(User="app")
    clients = runner.folder / "node_modules"
    container = (f"{{image: {engine.load('localhost/clients:1', tools)}, "
                 f"options: '-e CLIENTS -v {clients}:{clients}'}}")
    workflow = chain(
        save=[make_files(100_000), digest("data"), upload("artifact6", "built"),
              use("cache6", "await lib.saveCache(['data'], 'key')")],
        restore=[use("cache6", "await lib.restoreCache(['data'], 'key')"), digest("data"),
                 download("artifact6", "built", "got"), digest("got")])
    runner.run(workflow.replace("    steps:", f"    container: {container}\n    steps:"),
               files=ACTION)
    saved, *restored = said_by_all(runner)
    assert restored == [saved, saved]


def test_submodules_and_a_warm_tree_are_the_containers_users(runner, engine):
    image = engine.load("localhost/git:1", glibc("git").plus(User="app"))
    inner = runner.repository({"deep/inner": "inner\n"})
    files = {"a/kept": "kept\n", "a/changed": "first\n"}
    folder = runner.repository({**files, WORKFLOW: workflow_of("""
        - {uses: actions/checkout@v4, with: {submodules: true}}
        - run: |
            echo ">" $(cat a/* m/deep/*) $(git -C m show HEAD:deep/inner) $(git -C m status -s)
            echo spoilt | tee -a a/changed m/deep/inner >a/new
        """, f"container: {image}")})
    sh(folder, f"git -c protocol.file.allow=always submodule -q add {inner} m; git commit -qm Sub")
    for _ in range(2):
        runner("run", WORKFLOW, cwd=folder)
        assert Journal(runner).said == ["first kept inner inner"]
    assert not [line for line in Journal(runner).lines if "No warm tree" in line]


@on_engines(*OLD)
def test_a_pool_with_sudo_a_volume_and_a_private_network_has_containers(runner, engine, scratch):
    need_owner_mapping("/", scratch)
    runner.configure(volume=[{"name": "kept", "path": "/kept", "writable": True, "shared": True}],
                     pool=[{"name": "cpu", "sudo": True, "network": "private",
                            "volumes": ["kept"]}])
    run_job(runner, """
        - run: sleep 1000 &
        - run: echo written | tee here >/kept/file
        """, keys=f"container: {{image: {BUSYBOX}, options: -u app}}")
    job = run_job(runner, f"""
        - run: |
            sudo docker run --rm -v /kept:/kept -v "$PWD":/src {BUSYBOX} cp /kept/file /src
            test -O file && echo "> $(cat file)"
        """)
    assert job.said == ["written"]
