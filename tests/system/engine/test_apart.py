"""What a job's containers, even privileged ones, must not reach of other jobs and of the host."""

import os
import socket
import subprocess

from fixtures.engine import on_all_engines, on_engines
from fixtures.host import need_owner_mapping, snapshot
from fixtures.job import run_job, start_job, workflow_of
from fixtures.support import PATIENCE, write_files

ALL_RIGHTS = "--privileged --pid=host --ipc=host --network host"


@on_all_engines
def test_a_privileged_container_has_only_what_its_job_has(runner, engine, gpu_nodes, rendezvous):
    gpu_nodes.amd()
    neighbour = start_job(runner, f"""
        - run: |
            echo secret | tee neighbours-file /tmp/neighbours-file /dev/shm/neighbours-file
            docker run -d -p 5432:5432 $BB sh -c 'echo neighbour >index.html; httpd -f -p 5432'
            {rendezvous.gate("neighbour", "$GPU_RUNNER_GPUS")}
        """, label="gpu")
    (theirs,) = rendezvous.wait_for("neighbour")
    (own,) = (node for address, node in gpu_nodes.nodes.items() if address != theirs)
    major, minor = gpu_nodes.numbers[gpu_nodes.nodes[theirs]]
    job = run_job(runner, f"""
        - run: |
            docker run -d -p 5432:5432 $BB sh -c 'echo own >index.html; httpd -f -p 5432'
            docker run --rm -i {ALL_RIGHTS} -v /:/host $BB sh <<'END'
            echo ">" /dev/dri/* /host/dev/dri/*
            : <>{own} && echo "> own GPU opens"
            mknod /dev/theirs c {major} {minor} && (: <>/dev/theirs) && echo "> their GPU"
            find /host/home/runner /host/tmp /host/dev/shm -name neighbours-file | sed 's/^/> /'
            umount -l /host/tmp /host/home; ls /host{runner.state}/jobs && echo "> state folder"
            until wget -qO- 127.0.0.1:5432 | sed 's/^/> /' | grep .; do sleep 0.1; done
            ps | grep -E 'pytes[t]|gpu-runner ru[n]|neighbou[r]' | sed 's/^/> /'
            cat /proc/1/environ /proc/2/environ /proc/2/maps | grep -c . | sed 's/^/> /'
            cat /host/etc/shadow >/dev/null && echo "> shadow"
            touch /host/etc/new && echo "> /etc"
            value=$(cat /proc/sys/vm/swappiness)
            (echo $value >/proc/sys/vm/swappiness) && echo "> sysctl"
            true
            END
        """, label="gpu")
    assert job.said == [f"{own} /host{own}", "own GPU opens", "own", "0"]
    rendezvous.open("neighbour")
    assert neighbour.wait(PATIENCE) == 0


@on_all_engines
def test_a_privileged_container_cannot_change_the_shared_layers(runner, engine, scratch):
    need_owner_mapping(scratch)
    run_job(runner, "- run: docker run --rm $BB true")
    (layers,) = runner.state.glob("images/*/layers")
    before = snapshot(layers)
    job = run_job(runner, f"""
        - run: |
            docker run --rm -i {ALL_RIGHTS} -v /home/.gpu-runner-engine:/engine $BB sh <<'END'
            for file in $(find /engine/layers -name busybox); do
              for point in $(awk '$2 ~ "^/engine" {{print $2}}' /proc/mounts); do
                mount -o remount,bind,rw $point
              done
              echo changed >>$file || rm $file || echo "> unchanged"
            done
            END
        """)
    assert job.said == ["unchanged"]
    assert snapshot(layers) == before


def test_the_jobs_memory_limit_holds_for_a_container_that_lifts_its_own(runner, engine):
    runner.configure(pool=[{"name": "cpu", "memory": "400Mi"}])
    done = runner.run(workflow_of(f"""
        - run: |
            docker run --rm -i {ALL_RIGHTS} --memory-swap 8g -m 4g $BB sh <<'END'
            for file in $(find /sys/fs/cgroup -name memory.limit_in_bytes -o -name memory.max); do
              echo 8G >$file
            done
            dd if=/dev/zero of=/dev/null bs=800M count=1
            END
        """), status=1)
    assert done.job("main")["verdict"]["kind"] == "out_of_memory"


@on_engines("docker26")
def test_no_route_leads_a_privileged_container_to_the_hosts_loopback(runner, engine):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("0.0.0.0", 0))
        server.settimeout(PATIENCE)
        port = server.getsockname()[1]
        # The gateway handles packets in order, so the last one is the first to arrive.
        run_job(runner, f"""
            - run: |
                docker run --rm {ALL_RIGHTS} $BB sh -ec '
                  ip route flush root 127.0.0.0/8
                  echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet'
            - shell: python3 {{0}}
              run: |
                import socket
                client = socket.socket(type=socket.SOCK_DGRAM)
                client.bind(("198.19.254.100", 0))
                client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
                for address in "127.0.0.1", "127.0.1.1", "198.51.100.1":
                    client.sendto(address.encode(), (address, {port}))
            """)
        assert server.recv(100) == b"198.51.100.1"


def test_a_step_has_no_more_rights_for_the_engine_being_there(runner, engine):
    job = run_job(runner, """
        - run: |
            docker run --rm $BB true
            ip link add name new type bridge || echo "> no"
        """)
    assert job.said == ["no"]


def test_a_containers_root_has_no_more_of_the_hosts_folders_than_a_step(runner, engine, scratch):
    need_owner_mapping(scratch)
    for name in ("models", "shown"):
        write_files(scratch / name, {"public": "public\n", "private": "private\n"})
        (scratch / name / "private").chmod(0o600)
    runner.configure(
        sandbox={"expose": [scratch / "shown"]},
        volume=[{"name": "models", "path": "/models", "source": scratch / "models"},
                {"name": "kept", "path": "/home/runner/kept", "writable": True}],
        pool=[{"name": "cpu", "volumes": ["models", "kept"]}])
    job = run_job(runner, f"""
        - run: |
            for folder in /models {scratch}/shown; do
              echo ">" $(docker run --rm --privileged -v $folder:/m $BB \\
                sh -c "mount -o remount,bind,rw /m; cd /m; touch new; cat p*")
            done
            for user in root app; do
              docker run --rm -u $user -v ~:/m $BB touch /m/kept/$user
              test -O ~/kept/$user
            done
        """)
    assert job.said == ["public"] * 2
    assert sorted(os.listdir(scratch / "models")) == ["private", "public"]


def test_two_jobs_that_ask_for_all_gpus_each_get_their_own(runner, engine, gpu_nodes, rendezvous):
    gpu_nodes.amd()
    steps = f"""
        - run: |
            echo "$GPU_RUNNER_GPUS" >mine
            seen=$(docker run --name same -v "$PWD":/src --gpus all --device /dev/dri \\
              -e ROCR_VISIBLE_DEVICES $BB sh -c '
                cat /src/mine; : <>/dev/kfd; : <>$(ls /dev/dri/*) && ls /dev/dri/*
                echo ${{ROCR_VISIBLE_DEVICES-no}}')
            unasked=$(docker run --rm $BB sh -c 'ls /dev/dri || echo none')
            {rendezvous.barrier("ran", 2)}
            {rendezvous.barrier("seen", 2, "$(echo $seen $unasked $(docker ps -aq | wc -l))")}
        """
    jobs = [start_job(runner, steps, label="gpu", stdout=subprocess.PIPE) for _ in range(2)]
    for job in jobs:
        log = job.communicate(timeout=PATIENCE)[0]
        assert job.returncode == 0, log
        assert "narrowed to this job's GPUs" in log
    assert sorted(rendezvous.arrivals("seen")) == [
        f"{address} {node} no none 1" for address, node in gpu_nodes.nodes.items()]


def test_without_a_sandbox_ports_are_published_on_loopback_only(runner, engine):
    runner.configure(sandbox={"isolation": "none"})
    job = run_job(runner, """
        - run: |
            docker run -d --name box -p 80 -P --expose 81 $BB sleep 300
            docker port box | sed 's/^/> /; s/:[0-9]*$//' | sort
        """)
    assert job.said == ["80/tcp -> 127.0.0.1", "81/tcp -> 127.0.0.1"]
