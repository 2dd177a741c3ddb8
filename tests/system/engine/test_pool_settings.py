"""What a pool gives its containers of the host."""

import pytest

from fixtures.engine import BUSYBOX, OLD, on_all_engines, on_engines
from fixtures.host import need_owner_mapping
from fixtures.job import run_job, start_job
from fixtures.rendezvous import Rendezvous
from fixtures.support import PATIENCE, write_files


def test_container_mounts_are_the_hosts_folders_and_others_start_empty(runner, engine, scratch):
    need_owner_mapping(scratch)
    write_files(scratch, {"models/file": "weights\n", "cache/old": "", "other/file": ""})
    (scratch / "link").symlink_to(scratch / "models")
    runner.configure(pool_defaults={"container_mounts": [f"{scratch}/link:ro", f"{scratch}/cache"]})
    job = run_job(runner, f"""
        - run: |
            docker run --rm --privileged -v {scratch}/link:/m -v {scratch}/cache/new:/c \\
              -v /data/of-nobody:/e $BB sh -c '
                mount -o remount,bind,rw /m
                echo "> $(cat /m/file)"; touch /m/file || echo "> read-only"; touch /c/file /e/file'
            echo "> $(docker run --rm -v /data/of-nobody:/e $BB ls /e)"
            ls {scratch}/cache || echo "> not for steps"
        """)
    assert job.said == ["weights", "read-only", "file", "not for steps"]
    assert "container_mounts" in job.text
    assert (scratch / "cache/new/file").stat().st_uid == 0


def test_container_host_socket_leads_to_the_hosts_engine(runner, engine):
    assert engine.request("POST", "/volumes/create", {"Name": "the-hosts"})[0] == 201
    steps = """
        - run: |
            docker run --rm -v /var/run/docker.sock:/socket -v /usr:/usr -v /lib:/lib \\
              -v /lib64:/lib64 $BB /usr/bin/docker -H unix:///socket volume ls -q | sed 's/^/> /'
        """
    assert run_job(runner, steps).said == []
    runner.configure(pool_defaults={"container_host_socket": True})
    assert run_job(runner, steps).said == ["the-hosts"]


@on_all_engines
@pytest.mark.parametrize("pool", [{"network": "host"}, {"container_namespaces": ["network"]}])
def test_a_pool_can_give_containers_the_hosts_network(runner, engine, pool):
    with Rendezvous("127.0.0.1") as server:
        server.open("hello")
        steps = f"""
            - run: |
                if docker run --rm --network host $BB {server.busybox_gate("hello")}; then
                  docker run -d --name box --network host $BB sleep 300
                  docker exec box {server.busybox_gate("hello")}
                fi
            """
        run_job(runner, steps)
        assert server.arrivals("hello") == []
        runner.configure(pool_defaults=pool)
        run_job(runner, steps)
        assert len(server.arrivals("hello")) == 2


def test_jobs_on_the_hosts_network_get_free_ports(runner, engine, rendezvous):
    runner.configure(pool_defaults={"network": "host"})
    steps = f"""
        - run: |
            docker run -d --name box -P --expose 80 $BB httpd -f -h /etc
            port=$(docker port box 80 | sed 's/.*://')
            {rendezvous.barrier("up", 2)}
            until curl -sf 127.0.0.1:$port/group; do sleep 0.1; done
            {rendezvous.barrier("heard", 2, "$port")}
        """
    for job in [start_job(runner, steps) for _ in range(2)]:
        assert job.wait(PATIENCE) == 0
    assert len(set(rendezvous.arrivals("heard"))) == 2


def test_a_container_has_the_jobs_limits(runner, engine):
    runner.configure(pool=[{"name": "cpu", "memory": "300Mi", "ulimits": {"nofile": 777}}])
    job = run_job(runner, """
        - run: |
            docker run --rm $BB sh -c 'cd /sys/fs/cgroup
              limit=$(cat memory.max memory/memory.limit_in_bytes)
              echo ">" $(ulimit -n) $limit $(cat /proc/self/oom_score_adj)'
            echo "> $(cat /proc/self/oom_score_adj)"
        """)
    assert job.said[0] == f"777 {300 << 20} {job.said[1]}"


def test_a_container_may_ask_for_more_cpus_than_its_job_has(runner, engine):
    runner.configure(pool=[{"name": "cpu", "cpus": 1}])
    assert run_job(runner, '- run: echo "> $(docker run --rm --cpus 16 $BB nproc)"').said == ["1"]


@on_engines(*OLD)
def test_sudo_can_remove_what_any_user_of_a_container_wrote(runner, engine, scratch):
    need_owner_mapping("/", scratch)
    runner.configure(pool_defaults={"sudo": True})
    job = run_job(runner, """
        - run: |
            sudo mkdir by-sudo
            docker run --rm -v "$PWD":/src $BB sh -ec '
              mkdir -p /src/by-sudo/a/b; chown -R 77 /src/by-sudo'
            echo "> $(stat -c %u by-sudo/a)"
            sudo rm -r by-sudo
        """)
    assert job.said == ["77"]


@on_engines("docker26")
def test_settings_that_have_no_effect_any_more_are_accepted(runner, engine):
    runner.configure(pool_defaults={"container_privileged": True, "container_namespaces": ["pid"],
                                    "container_capabilities": ["SYS_NICE"]})
    run_job(runner, "- run: 'true'", keys=f"container: {{image: {BUSYBOX}, options: --privileged}}")
    assert "container_privileged" in runner("doctor", status=None).out
