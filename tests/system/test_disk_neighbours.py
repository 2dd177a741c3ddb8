"""A job that fills the node's disk, by whichever way, fails alone."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from fixtures.engine import BUSYBOX, on_engines
from fixtures.job import wait_for_line
from fixtures.neighbours import Run, job_of, small_ext4
from fixtures.runner import WORKFLOW
from fixtures.support import wait_until, write_files

MEGABYTES, INODES = 160, 8000

# Each stops a little before the disk's end if the runner is slow, and then never ends by itself.
FILLS = {
    "bytes": """n=0; while [ $(stat -f -c %a "$ROOM") -gt 1500 ]; do
                  head -c 2097152 /dev/zero >>"$INTO/$((n += 1))"; sleep 0.01
                done; sleep 600""",
    "inodes": """n=0; while [ $(stat -f -c %d "$ROOM") -gt 300 ]; do
                   for _ in $(seq 100); do echo x >"$INTO/$((n += 1))"; done; sleep 0.01
                 done; sleep 600"""}

# Saves to the cache, or uploads artifacts, for as long as it lives.
UPLOADER = {
    "upload/action.yml": "runs: {using: node20, main: main.js}",
    "upload/main.js": """
        const {ACTIONS_RESULTS_URL: url, ACTIONS_RUNTIME_TOKEN: token, KIND: kind} = process.env;
        const body = Buffer.alloc(2 << 20);
        const twirp = async (method, request) => (await fetch(
          `${url}twirp/github.actions.results.api.v1.${kind}Service/${method}`,
          {method: 'POST', body: JSON.stringify(request),
           headers: {Authorization: `Bearer ${token}`,
                     'Content-Type': 'application/json'}})).json();
        const [create, finalize] = {Cache: ['CreateCacheEntry', 'FinalizeCacheEntryUpload'],
                                    Artifact: ['CreateArtifact', 'FinalizeArtifact']}[kind];
        (async () => {
          for (let n = 0; ; ++n) {
            const names = {key: `k${n}`, name: `k${n}`, version: kind == 'Cache' ? 'v' : 4};
            await fetch((await twirp(create, names)).signed_upload_url, {method: 'PUT', body});
            await twirp(finalize, {...names, size: `${body.length}`, size_bytes: `${body.length}`});
            await new Promise(done => setTimeout(done, 10));
          }
        })();
        """}


def fill(folder, unit="bytes", room="$INTO"):
    return f"INTO={folder}; ROOM={room}; mkdir -p $INTO; {FILLS[unit]}"


@pytest.fixture
def node(root, runner, make_runner):
    """Its state folder is a small disk. Eviction would hide who is at fault, so it comes late."""
    with small_ext4(runner.state, MEGABYTES, INODES):
        runner.configure(disk={"min_free": "1Mi"})
        yield runner
        make_runner.close_all()


def supervisor_of(node, job):
    def holders():
        held = subprocess.run(["lslocks", "-rno", "PID,PATH"], capture_output=True, text=True)
        return {int(line.split()[0]) for line in held.stdout.splitlines()
                if line.endswith(f"{node.state}/jobs/{job}/agent")}

    # The kernel's list skips locks while others come and go.
    (supervisor,) = wait_until(holders, "the supervisor's lock")
    return supervisor


def give_volume(node, **keys):
    node.configure(volume=[{"name": "models", "path": "/models", "writable": True, **keys}],
                   pool=[{"name": "cpu", "volumes": ["models"]}])


def fails_alone(node, rendezvous, *steps, files=None, gates="", **keys):
    """The neighbour is of the same repository, and so has the same stores. It keeps writing."""
    # A container's image has no bash to wait with.
    meet = "true" if "container" in keys else rendezvous.barrier(f"started{gates}", 2)
    writing = f"""
        while sleep 0.05; do head -c 4K /dev/zero >>file || touch failed; done &
        {meet}; {rendezvous.gate(f"over{gates}")}; kill $!; test ! -e failed"""
    run = Run(node, {
        "greedy": job_of(meet, *steps, **keys),
        "neighbour": job_of(writing, "echo more >>file"),
        "after": job_of(rendezvous.signal(f"after{gates}"), needs="greedy", **{"if": "always()"}),
    }, files=files)
    # verdicts() shows the log.
    with contextlib.suppress(AssertionError):
        rendezvous.wait_for(f"after{gates}")
    rendezvous.open(f"over{gates}")
    assert run.verdicts() == {"greedy": "disk_full", "neighbour": "success", "after": "success"}
    assert "The job filled its disk" in run.log


@pytest.mark.parametrize("folder, unit", [
    ("/tmp", "bytes"), (".", "inodes"), ("$RUNNER_TOOL_CACHE/tool", "bytes"),
    ("$RUNNER_TOOL_CACHE/tool", "inodes"), ("/home/.gpu-runner/ccache/a", "bytes"),
    ("/home/.gpu-runner/ccache/a", "inodes"), ("/models", "bytes"), ("/models", "inodes")])
def test_through_a_folder(node, rendezvous, folder, unit):
    give_volume(node)
    fails_alone(node, rendezvous, fill(folder, unit, room="."))


def test_a_volume_loses_only_what_filled_the_disk(node):
    give_volume(node, shared=True)
    Run(node, {"main": job_of("head -c 20M /dev/zero >/models/old")}).verdicts()
    greedy = "cd /models; touch old; echo new >index; fallocate -l 1G all || cat /dev/zero >all"
    assert Run(node, {"main": job_of(greedy)}).verdicts() == {"main": "disk_full"}
    assert sorted(os.listdir(node.state / "volumes/models/shared")) == ["index", "old"]


def files_in_volume(node):
    volume = node.state / "volumes/models/shared"
    return {str(each.relative_to(volume)) for each in volume.rglob("*") if each.is_file()}


# With it, no clean-up reaches the room that it aims for, and so each deletes all that it may.
LARGE_MODEL = "head -c 70M /dev/zero >/models/old"


def test_a_volume_keeps_what_the_job_only_changed_or_renamed(node):
    give_volume(node, shared=True)
    store = "cd /models; mkdir a b; seq 400000 | tee edited longer name a/edited >b/copied"
    Run(node, {"main": job_of(LARGE_MODEL, store)}).verdicts()
    change = """cd /models; sed -i 1d edited a/edited; echo more >>longer; mv name renamed
                mv a moved; cp -r b new; rm -r b; mv new b"""
    greedy = Run(node, {"main": job_of(change, fill("/models"))})
    assert greedy.verdicts() == {"main": "disk_full"}
    assert "that it had added to volumes." in greedy.log
    assert "unexpectedly" not in greedy.log
    assert files_in_volume(node) == {"old", "edited", "longer", "renamed", "moved/edited",
                                     "b/copied"}


@pytest.mark.parametrize("megabytes, sudo", [(3, False), (20, False), (3, True)])
def test_a_volume_keeps_what_another_job_stored_meanwhile(node, rendezvous, megabytes, sudo):
    give_volume(node, shared=True)
    node.configure(pool_defaults={"sudo": sudo})
    Run(node, {"main": job_of(LARGE_MODEL)}).verdicts()
    greedy = Run(node, {"main": job_of(rendezvous.gate("stored"), fill("/models"))})
    rendezvous.wait_for("stored")
    store = f"cd /models; head -c {megabytes}M /dev/zero >theirs; echo small >index"
    assert Run(node, {"main": job_of(store)}).verdicts() == {"main": "success"}
    rendezvous.open("stored")
    assert greedy.verdicts() == {"main": "disk_full"}
    assert files_in_volume(node) == {"old", "theirs", "index"}


def test_a_volume_keeps_what_the_operator_copied_in_meanwhile(node, rendezvous):
    give_volume(node, shared=True)
    Run(node, {"main": job_of(LARGE_MODEL)}).verdicts()
    greedy = Run(node, {"main": job_of(rendezvous.gate("copied"), fill("/models"))})
    rendezvous.wait_for("copied")
    (node.state / "volumes/models/shared/by-hand").write_bytes(bytes(20 << 20))
    rendezvous.open("copied")
    assert greedy.verdicts() == {"main": "disk_full"}
    assert files_in_volume(node) == {"old", "by-hand"}


def test_a_volume_loses_the_empty_folders_that_took_the_inodes(node):
    give_volume(node, shared=True)
    Run(node, {"main": job_of("mkdir /models/old")}).verdicts()
    greedy = f"cd /models; seq {INODES} | xargs -n 200 mkdir || sleep 600"
    assert Run(node, {"main": job_of(greedy)}).verdicts() == {"main": "disk_full"}
    assert os.statvfs(node.state).f_favail > INODES / 2
    assert (node.state / "volumes/models/shared/old").is_dir()


def test_through_an_earlier_jobs_file_in_a_volume(node, rendezvous):
    give_volume(node, shared=True)
    Run(node, {"main": job_of("touch /models/log")}).verdicts()
    fails_alone(node, rendezvous, fill("/models").replace("$((n += 1))", "log"))


@pytest.mark.parametrize("script", [
    "while sleep 0.01; do head -c 700K /dev/zero | base64 -w 4000; done",
    "exec 3>file; rm file; while sleep 0.01; do head -c 2M /dev/zero >&3; done",
], ids=["log", "deleted file"])
def test_without_a_file_to_see(node, rendezvous, script):
    fails_alone(node, rendezvous, script)


@pytest.mark.parametrize("kind", ["Cache", "Artifact"])
def test_through_the_cache_service(node, rendezvous, kind):
    fails_alone(node, rendezvous, {"uses": "$/upload", "env": {"KIND": kind}}, files=UPLOADER)


def test_through_a_container(node, engine, rendezvous):
    container = {"image": BUSYBOX, "volumes": ["data:/data"]}
    for n, (folder, unit) in enumerate([("/root/.cache", "bytes"), ("/data", "inodes")]):
        fails_alone(node, rendezvous, fill(folder, unit), container=container, gates=str(n))
    assert engine.leftovers() == []


@on_engines("docker26")
def test_through_an_images_build(node, engine, rendezvous):
    files = {"image/action.yml": "runs: {using: docker, image: Dockerfile}",
             "image/fill": fill("/root/.cache"),
             "image/Dockerfile": f"FROM {BUSYBOX}\nCOPY fill /\nRUN sh /fill"}
    fails_alone(node, rendezvous, {"uses": "actions/checkout@v4"}, {"uses": "./image"}, files=files)
    assert engine.leftovers() == []


def test_a_container_goes_although_it_has_taken_the_last_byte(node, engine):
    burst = "for size in 1048576 4096; do dd if=/dev/zero of=/$size bs=$size || true; done; exit 1"
    run = Run(node, {"main": job_of("fallocate -l 1G /all || true; " + burst, container=BUSYBOX)})
    assert run.verdicts() == {"main": "disk_full"}
    assert engine.leftovers() == []
    assert os.statvfs(node.state).f_bavail * 4096 > (MEGABYTES << 20) / 2


def test_a_killed_jobs_container_goes_from_a_disk_that_another_has_filled(node, engine):
    script = "head -c 5242880 /dev/zero >/file; echo '> written'; sleep 600"
    run = Run(node, {"main": job_of(script, container=BUSYBOX)})
    wait_for_line(node, "> written")
    subprocess.run(["cp", "/dev/zero", node.state / "other"], stderr=subprocess.DEVNULL)
    os.kill(supervisor_of(node, 1), signal.SIGQUIT)
    assert run.verdicts() == {"main": "disk_full"}
    assert engine.leftovers() == []
    assert os.statvfs(node.state).f_bavail * 4096 > 4 << 20


def test_through_a_mirror(node, rendezvous):
    neighbour = Run(node, {"main": job_of(rendezvous.gate("over"), "echo more >file")})
    rendezvous.wait_for("over")
    with open(node.state / "other", "wb") as other:
        os.posix_fallocate(other.fileno(), 0, os.statvfs(node.state).f_bavail * 4096 - (25 << 20))
    weights = {f"weights/{n}": os.urandom(1 << 20) for n in range(26)}
    greedy = Run(node, {"main": job_of({"uses": "actions/checkout@v4"})}, files=weights)
    assert greedy.verdicts() == {"main": "disk_full"}
    rendezvous.open("over")
    assert neighbour.verdicts() == {"main": "success"}


@pytest.mark.parametrize("burst", ["cat /dev/zero >file", "seq 9000 | xargs touch"])
def test_a_neighbour_that_fails_for_room_is_not_blamed(node, rendezvous, burst):
    """The greedy job's supervisor is held, as if the job were too fast for it."""
    run = Run(node, {
        "greedy": job_of(f"{rendezvous.gate('go')}; {burst} || true; {rendezvous.gate('full')}"),
        "neighbour": job_of(f"""
            {rendezvous.gate("write")}
            head -c 8M /dev/zero >file || {{ {rendezvous.signal("failed")}; exit 1; }}""")})
    rendezvous.wait_for("go")
    rendezvous.wait_for("write")
    supervisor = supervisor_of(node, 1)
    os.kill(supervisor, signal.SIGSTOP)
    try:
        rendezvous.open("go")
        rendezvous.wait_for("full")
        rendezvous.open("write")
        rendezvous.wait_for("failed")
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert run.verdicts() == {"greedy": "disk_full", "neighbour": "disk_full"}
    assert "A disk of the node was full" in run.log


def test_a_job_at_its_end_frees_its_files_instead_of_waiting(node, rendezvous):
    run = Run(node, {"main": job_of(f"""
        head -c 100M /dev/zero >file; sleep 1.2
        {rendezvous.gate("written")}; seq -f '> %0100.0f' 1000""")})
    rendezvous.wait_for("written")
    subprocess.run(["cp", "/dev/zero", node.state / "other"], stderr=subprocess.DEVNULL)
    rendezvous.open("written")
    assert run.verdicts() == {"main": "success"}
    assert f"> {1000:0100}" in run.log


def test_a_job_is_not_stopped_for_what_it_wrote_before_the_disk_filled(node, rendezvous):
    """Its supervisor is held, as if the other writer were too fast for it."""
    run = Run(node, {"main": job_of(
        f"head -c 55M /dev/zero >file; sleep 2.2; {rendezvous.gate('written')}; sleep 1.2")})
    rendezvous.wait_for("written")
    supervisor = supervisor_of(node, 1)
    os.kill(supervisor, signal.SIGSTOP)
    with open(node.state / "other", "wb") as other:
        os.posix_fallocate(other.fileno(), 0, os.statvfs(node.state).f_bavail * 4096 - (8 << 20))
    os.kill(supervisor, signal.SIGCONT)
    rendezvous.open("written")
    assert run.verdicts() == {"main": "success"}


def use_up_inodes(folder):
    folder.mkdir(parents=True)
    for n in range(os.statvfs(folder).f_favail - 50):
        (folder / str(n)).touch()


def test_caches_make_way_for_inodes(node, gitea):
    node.register(gitea)
    node.serve()
    use_up_inodes(node.state / "store/action/many-1")
    wait_until(lambda: "the disk has room again" in node.log(), "the eviction")
    job = job_of("seq 400 | xargs touch")
    repository = gitea.repository({WORKFLOW: json.dumps({"on": "push", "jobs": {"main": job}})})
    assert repository.result("main") == "success"


def test_without_inodes_the_node_takes_no_job(node):
    node("gc")
    write_files(node.state, {"actions-cache/a-1/entry": "kept"})
    use_up_inodes(node.state / "not/ours")
    done = node.run("on: push\njobs: {a: {runs-on: cpu, steps: [run: 'true']}}", status=1)
    assert "free inodes, and jobs need" in done.err
    assert "free inodes" in node("doctor", status=None).out
    assert (node.state / "actions-cache/a-1/entry").exists()
