"""What a job's containers and requests must not reach of other jobs and of the host."""

import os

import pytest

from fixtures.engine import BUSYBOX
from fixtures.host import need_owner_mapping
from fixtures.images import busybox
from fixtures.job import run_job
from fixtures.support import write_files


def test_lists_and_prunes_with_filters_keep_to_the_jobs_own(runner, engine):
    for kind in ("volumes", "networks"):
        body = {"Name": "others", "Labels": {"kind": "old"}}
        assert engine.request("POST", f"/{kind}/create", body)[0] == 201
    job = run_job(runner, """
        - run: |
            for kind in volume network; do
              docker $kind create --label kind=old old
              docker $kind create --label kind=new new
              echo ">" $(docker $kind ls --format '{{.Name}}' --filter label=kind=old)
              docker $kind prune -f --filter label=kind=old
              echo ">" $(docker $kind ls --format '{{.Name}}')
            done
            docker run -d --name running $BB sleep 300
            docker run --name ended -v /anonymous $BB true
            docker system prune -f --volumes
            echo ">" $(docker ps -a --format '{{.Names}}') $(docker network ls --format '{{.Name}}')
            for n in {2..9}; do docker network create net$n || echo "> not $n"; done
        """)
    assert job.said == ["old", "new"] * 2 + ["running bridge", "not 9"]
    assert engine.leftovers() == ["/volumes/others", "/networks/others"]


def test_all_ports_are_published_on_loopback_only(runner, engine):
    image = engine.load("localhost/exposing:1", busybox().plus(ExposedPorts={"80/tcp": {}}))
    job = run_job(runner, f"""
        - run: |
            docker run -d --name box -P --expose 81 {image} sleep 300
            docker port box | sed 's/^/> /; s/:[0-9]*$//' | sort
        """)
    assert job.said == ["80/tcp -> 127.0.0.1", "81/tcp -> 127.0.0.1"]


def test_a_containers_root_has_no_more_of_the_hosts_folders_than_a_step(runner, engine, scratch):
    need_owner_mapping(scratch)
    for name in ("models", "shown", "open"):
        write_files(scratch / name, {"public": "public\n", "private": "private\n"})
        (scratch / name / "private").chmod(0o600)
    (scratch / "open").chmod(0o1777)
    runner.configure(
        sandbox={"expose": [scratch / "shown"]},
        volume=[{"name": "models", "path": "/models", "source": scratch / "models"},
                {"name": "open", "path": "/home/runner/a/open", "source": scratch / "open",
                 "writable": True},
                {"name": "kept", "path": "/home/runner/kept", "writable": True}],
        pool=[{"name": "cpu", "volumes": ["models", "open", "kept"]}])
    job = run_job(runner, f"""
        - run: |
            try() {{
              echo ">" $(docker run --rm -v $1:/m $BB sh -c "cd /m/$2; touch new; cat p*")
            }}
            try /models; try {scratch}/shown; try ~/a/open; try ~ a/open
            mv ~/a ~/b
            try ~/b/open; try ~ b/open
            docker run --rm -u app -v ~:/m $BB touch /m/kept/file
            test -O ~/kept/file
        """)
    assert job.said == ["public"] * 5, "and the last finds an empty folder"
    assert any("'open' is read-only in containers" in line for line in job.lines)
    assert sorted(os.listdir(scratch / "open")) == ["private", "public"]


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_a_build_is_kept_from_the_gpus_that_its_image_names(runner, engine, gpu_nodes):
    gpu_nodes.nvidia(runner)
    twice = engine.load("localhost/twice:1", busybox().plus(Env=["NVIDIA_VISIBLE_DEVICES=all"] * 2))
    job = run_job(runner, f"""
        - run: |
            docker build -t built - <<'END'
            FROM {BUSYBOX}
            ENV NVIDIA_VISIBLE_DEVICES=all
            RUN echo $NVIDIA_VISIBLE_DEVICES >/seen
            END
            echo "> $(docker run --rm built cat /seen)"
            echo "> $(docker inspect built | grep -om1 'NVIDIA_VISIBLE_DEVICES=[a-z]*')"
            echo "FROM {twice}" | docker build - 2>&1 | grep -o 'GPUs twice' | sed 's/^/> /'
        """)
    assert job.said == ["void", "NVIDIA_VISIBLE_DEVICES=all", "GPUs twice"]


def test_a_built_image_goes_whatever_its_labels(runner, engine):
    before = {each["Id"] for each in engine.get("/images/json")}
    run_job(runner, """
        - run: printf "FROM $BB\\nLABEL gpu-runner.build=other\\n" | docker build -
        """)
    assert {each["Id"] for each in engine.get("/images/json")} == before
