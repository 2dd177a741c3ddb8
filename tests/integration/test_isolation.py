"""A job opens its own devices and no others, on every layout of cgroups."""

import pathlib

import pytest

from fixtures.devices import MS_RBIND, mount, unmount
from fixtures.engine import BUSYBOX
from fixtures.host import arrange_host
from fixtures.job import run_job, start_job, workflow_of
from fixtures.support import PATIENCE, wait_until

pytestmark = pytest.mark.usefixtures("root")
CGROUPS = pathlib.Path("/sys/fs/cgroup")


@pytest.fixture(params=["as mounted", "v1", "v2"])
def layout(request, root):
    """Shows only one version of a machine that has both."""
    hybrid = (CGROUPS / "unified").is_dir()
    if request.param == "as mounted":
        yield
        return
    if not hybrid:
        pytest.skip("this machine has one version of cgroups; test_vm.py covers both")
    hidden = CGROUPS / "unified" if request.param == "v1" else CGROUPS
    mount("none", hidden, "tmpfs" if request.param == "v1" else "cgroup2")
    yield
    unmount(hidden)


@pytest.fixture
def host_dev(gpu_nodes):
    """A second way to the host's nodes, such as a forgotten chroot has, past the private /dev."""
    folder = pathlib.Path("/sys/class/host-dev")
    folder.mkdir()
    mount("/dev", folder, flags=MS_RBIND)
    return str(folder)


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_job_opens_its_own_gpu_only(runner, rendezvous, gpu_nodes, host_dev, layout, vendor):
    gpu_nodes.nvidia(runner) if vendor == "nvidia" else gpu_nodes.amd()
    nodes = list(gpu_nodes.nodes.values())
    paths = nodes + [node.replace("/dev", host_dev) for node in nodes]
    runner.run(workflow_of(f"""
        - env: {{CUDA_VISIBLE_DEVICES: "0,1", ROCR_VISIBLE_DEVICES: "0,1", LC_ALL: C}}
          run: |
            try() {{ if said=$( (: <$1) 2>&1); then echo opens; else echo ${{said##* }}; fi; }}
            results=$(echo $(for path in {" ".join(paths)}; do try $path; done))
            {rendezvous.barrier("tried", 2, "$GPU_RUNNER_GPUS $results")}
        """, "strategy: {matrix: {leg: [1, 2]}}", label="gpu"))
    # The ends of "No such file or directory" and "Operation not permitted".
    first, second = gpu_nodes.nodes
    assert sorted(rendezvous.arrivals("tried")) == [
        f"{first} opens directory opens permitted", f"{second} directory opens permitted opens"]


def test_a_double_forked_child_dies_with_its_job(runner, rendezvous, layout):
    process = start_job(runner, f"""
        - run: |
            (env -i setsid {rendezvous.gate("orphan")} &>/dev/null &)
            {rendezvous.gate("step")}
        """)
    rendezvous.wait_for("orphan")
    rendezvous.open("step")
    assert process.wait(PATIENCE) == 0
    wait_until(lambda: rendezvous.waiting("orphan") == 0, "the orphan to be gone")


def test_dev_is_private_and_has_terminals(runner, gpu_nodes):
    gpu_nodes.nvidia(runner)
    job = run_job(runner, """
        - run: |
            echo ">" $(ls /dev | grep -v mqueue)
            python3 -c 'import os; name = os.ttyname(os.openpty()[1])
            print(">", name, os.stat(name).st_gid)'
        """)
    assert job.said == [
        "char fd full null ptmx pts random shm stderr stdin stdout tty urandom zero",
        "/dev/pts/0 5"]


def test_a_privileged_container_is_filtered_and_ends_with_the_job(runner, engine, gpu_nodes,
                                                                  layout):
    first, _ = gpu_nodes.amd()
    # A second way to the host's nodes, as in host_dev().
    arrange_host(runner, "mount --bind /dev/dri /srv")
    runner.configure(node={"gpus": [first]})
    job = run_job(runner, f"""
        - run: |
            docker run -d {BUSYBOX} sleep 600
            docker run --privileged -v /srv:/nodes {BUSYBOX} sh -c '
              for node in /dev/dri/* /nodes/*; do
                echo ">" $node $( (true <$node) 2>&1 | sed "s/.*: //")
              done'
        """, label="gpu")
    assert job.said == ["/dev/dri/renderD128", "/nodes/renderD128",
                        "/nodes/renderD129 Operation not permitted"]
    assert engine.leftovers() == []
