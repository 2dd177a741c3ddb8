"""What a job's containers may have of the node."""

import subprocess

from fixtures.job import run_job, start_job
from fixtures.support import PATIENCE


def test_what_would_leave_the_sandbox_is_refused_by_its_setting(runner, engine):
    cases = {
        "run --privileged $BB true": "container_privileged",
        "run --security-opt apparmor=unconfined $BB true": "container_privileged",
        "run -v /:/host $BB true": "container_mounts",
        "run -v $PWD/link:/host $BB true": "container_mounts",
        "run -v /etc/shadow:/file $BB true": "container_mounts",
        "run --pid host $BB true": "container_namespaces",
        "run --cap-add SYS_ADMIN $BB true": "container_capabilities",
        "run --device /dev/fuse $BB true": "the pool's devices",
        "run --cgroup-parent / $BB true": "CgroupParent",
        "volume create -o type=tmpfs v": "no driver or options",
        "swarm init": "does not pass POST /swarm/init",
    }
    script = "".join(f"\n    refused docker {command}" for command in cases)
    job = run_job(runner, f'- run: |\n    eval "$REFUSED"\n    ln -s /etc link{script}')
    for said, expected in zip(job.said, cases.values(), strict=True):
        assert expected in said


def test_what_gpu_images_need_works_in_a_private_form(runner, engine):
    job = run_job(runner, """
        - run: |
            docker run --rm --ipc=host --network host --group-add video --group-add render \\
              --cap-add SYS_PTRACE --security-opt seccomp=unconfined --ulimit memlock=65536 \\
              $BB sh -c '
                echo "> $(readlink /proc/self/ns/ipc)"
                echo "> $(df -k /dev/shm | awk "END {print \\$2}")"
                echo "> $(awk "/CapEff/ {print \\$2}" /proc/self/status)"
                echo "> $(ulimit -l)"
                unshare -U true && echo "> unconfined"'
        """)
    ipc, shm, capabilities, memlock, unconfined = job.said
    assert ipc != subprocess.check_output(["readlink", "/proc/self/ns/ipc"], text=True).strip()
    assert int(shm) > 64 * 1024
    sys_ptrace, net_raw = 1 << 19, 1 << 13
    assert int(capabilities, 16) & (sys_ptrace | net_raw) == sys_ptrace
    assert (memlock, unconfined) == ("64", "unconfined")


NUMA_CALLS = """
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void) {
  int mode;
  printf("> policy %ld", syscall(SYS_get_mempolicy, &mode, 0, 0, 0, 0));
  printf(" priority %d\\n", setpriority(PRIO_PROCESS, 0, -20));
}
"""


def test_sys_nice_gives_nccl_its_numa_calls_and_no_priority(runner, engine):
    job = run_job(runner, """
        - uses: actions/checkout@v4
        - run: |
            gcc -static numa.c -o numa
            docker run --rm --cap-add SYS_NICE -v $PWD/numa:/numa $BB /numa
        """, files={"numa.c": NUMA_CALLS})
    assert job.said == ["policy 0 priority -1"]
    assert "--cap-add SYS_NICE: narrowed" in job.text


def test_a_pool_can_allow_more(runner, engine, scratch):
    (scratch / "models").mkdir()
    (scratch / "models/file").write_text("weights")
    listed = f"/run/models-{scratch.name}"
    subprocess.run(["ln", "-s", scratch / "models", listed], check=True)
    runner.configure(pool=[{"name": "cpu", "container_mounts": [f"{listed}:ro"],
                            "container_namespaces": ["uts"], "container_capabilities": ["SYS_NICE"],
                            "container_images": ["localhost/busy*"]},
                           {"name": "trusted", "container_privileged": True}])
    job = run_job(runner, f"""
        - run: |
            eval "$REFUSED"
            refused docker run --rm --uts host --cap-add SYS_NICE -v {listed}:/m $BB \\
              sh -c 'cat /m/file; touch /m/file'
            refused docker pull localhost/other:1
        """)
    assert "weights" in job.said[0] and "Read-only" in job.said[0]
    assert "narrowed" not in job.text
    assert "container_images" in job.said[1]
    job = run_job(runner, """
        - run: |
            docker create --name box --privileged $BB true
            echo "> $(docker inspect -f '{{.HostConfig.Privileged}}' box)"
        """, label="trusted")
    assert job.said == ["true"]


def test_a_container_shares_the_jobs_limits_and_volumes(runner, engine):
    runner.configure(
        volume=[{"name": "models", "path": "/models", "writable": True}],
        pool=[{"name": "cpu", "memory": "300Mi", "ulimits": {"nofile": 777},
               "volumes": ["models"]}])
    job = run_job(runner, """
        - run: |
            docker run --name box -v /models:/m $BB sh -c 'echo "> $(ulimit -n)"; touch /m/file'
            test -O /models/file
            echo "> $(docker inspect -f '{{.HostConfig.Memory}} {{.HostConfig.CgroupParent}}' box)"
        """)
    assert job.said[0] == "777"
    assert job.said[1].startswith(f"{300 << 20} /") and "gpu-runner-job-1-" in job.said[1]


def test_a_path_that_is_swapped_after_the_check_changes_nothing(runner, engine):
    job = run_job(runner, """
        - run: |
            mkdir folder; touch folder/own
            docker create --name box -v "$PWD/folder":/mounted $BB ls /mounted
            mv folder moved; ln -s /etc folder
            echo "> $(docker start -a box)"
        """)
    assert job.said == ["own"]


def test_two_jobs_that_ask_for_all_gpus_each_get_their_own(runner, engine, gpu_nodes, rendezvous):
    gpu_nodes.amd()
    gpu_nodes.show_to(engine)
    # Also a node that the container makes itself must not open.
    probes = "; ".join(f"mknod /dev/n{major}{minor} c {major} {minor}; "
                       f"(: <>/dev/n{major}{minor}) && echo {node}"
                       for node, (major, minor) in gpu_nodes.numbers.items() if "render" in node)
    steps = f"""
        - run: |
            echo "$GPU_RUNNER_GPUS" >mine
            seen=$(docker run --name same -v "$PWD":/src --gpus all --device /dev/dri \\
              -e ROCR_VISIBLE_DEVICES $BB sh -c '
                cat /src/mine; ls /dev/dri/*; echo ${{ROCR_VISIBLE_DEVICES-no}}; {probes}; true')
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
        f"{address} {node} no {node} none 1" for address, node in gpu_nodes.nodes.items()]


def test_a_container_that_holds_other_gpus_is_stopped(runner, engine):
    job = run_job(runner, """
        - run: |
            eval "$REFUSED"
            mkdir dri; touch dri/renderD130
            refused docker run -d --name box -v "$PWD/dri":/dev/dri $BB sleep 300
            echo "> $(docker wait box)"
        """)
    assert "its GPUs (/dev/dri/renderD130) are not those that it was given" in job.said[0]
    assert job.said[1] == "137"
