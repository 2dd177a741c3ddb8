"""GitHub's own runner in the node's sandbox."""

import os
import shutil

from fixtures.engine import on_engines
from fixtures.github.faults import CUT_AFTER
from fixtures.github.official import dotnet_variables, packaged_runner
from fixtures.github.official_node import (HIGH_FLOOR, LOW_FLOOR, ONE, OURS,
                                           PACKAGED, history, runner_of, said)
from fixtures.github.releases import Release, archive_of_folder
from fixtures.health import nvidia_node, states
from fixtures.host import arrange_host, become_nobody
from fixtures.images import busybox
from fixtures.support import PATIENCE, wait_until
from fixtures.web import Web

FLOOR_JOBS = int(os.environ.get("GPU_RUNNER_TEST_FLOOR_JOBS", "4"))
FORK = {"event_name": "pull_request", "ref": "refs/pull/7/merge",
        "event": {"pull_request": {"number": 7, "head": {"repo": {"full_name": "eve/app"}}}}}


def test_it_takes_over_while_github_refuses_our_version(github, node, release, serve, rendezvous):
    github.release = Release(PACKAGED, archive_of_folder(release))
    node.configure(node={"gpus": [f"0000:{bus}:00.0" for bus in ("05", "26", "46", "65")]})
    serve(ONE, {"name": "two", "gpus": 2}, protocol_version=OURS, retry_refused="1s",
          glance_interval="1s")

    def queue(number):
        script = "\n".join([
            rendezvous.signal("events", f"start {number} $GPU_RUNNER_GPUS"),
            'echo "> $(basename "$(readlink /proc/$PPID/exe)")"',
            rendezvous.gate("middle") if number == FLOOR_JOBS // 2 - 1 else "",
            rendezvous.signal("events", f"end {number} $GPU_RUNNER_GPUS"),
            f"exit {int(number % 4 == 3)}"])
        return github.queue([script], ["two" if number % 2 else "one"], name=f"job{number}")

    # The floor rises under a job that runs, and others that have only just come.
    jobs = [queue(number) for number in range(FLOOR_JOBS // 2)]
    wait_until(lambda: rendezvous.arrivals("middle"), "the middle", FLOOR_JOBS * PATIENCE)
    assert runner_of(node)["kind"] == "native" and not github.calls("downloads")
    github.settings.version_floor = HIGH_FLOOR
    later = [queue(number) for number in range(len(jobs), FLOOR_JOBS)]
    rendezvous.open("middle")
    for number, job in enumerate(jobs + later):
        job.wait(timeout=3 * PATIENCE)
        assert job.conclusion == ("failed" if number % 4 == 3 else "succeeded"), job.log()
    assert all("> Runner.Worker" in job.log() for job in later)
    assert len(github.calls("release_asset")) == 1

    holders, events = {}, rendezvous.arrivals("events")
    for event, number, gpus in map(str.split, events):
        assert len(gpus.split(",")) == 1 + int(number) % 2
        for gpu in gpus.split(","):
            assert holders.pop(gpu, None) == (number if event == "end" else None)
            if event == "start":
                holders[gpu] = number
    assert len(events) == 2 * FLOOR_JOBS
    assert ({(each["name"], each["repository"], each["result"])
             for each in history(node, FLOOR_JOBS)} ==
            {(f"job{number}", "acme/app", "failure" if number % 4 == 3 else "success")
             for number in range(FLOOR_JOBS)})

    told = runner_of(node)
    assert (told["kind"], told["version"], told["reason"]) == ("official", PACKAGED,
                                                               "version_refused")
    assert "tools" in told["lost"] and "stored tools" in node("status").out
    assert f"because GitHub refuses version {OURS}" in node.log()
    assert Web(node).metric("github_runners", runner="official", reason="version_refused",
                            lost=",".join(told["lost"])) == 1

    node("reload")
    assert (runner_of(node)["kind"], runner_of(node)["reason"]) == ("official", "version_refused")

    github.settings.version_floor = LOW_FLOOR
    wait_until(lambda: "> Runner.Worker" not in queue(0).wait().log(), "a job on our runner")
    assert (runner_of(node)["kind"], runner_of(node)["lost"]) == ("native", [])
    node("reload")
    assert runner_of(node)["reason"] == "not_refused"


def test_caches_and_volumes_follow_the_trust_that_the_hook_tells(github, node, release, serve):
    node.configure(cache={"folders": ["~/.cache/mine"]}, volume=[{
        "name": "data", "path": "/opt/data", "writable": True, "shared": True}])
    serve({**ONE, "volumes": ["data"]}, runner="official", official_folder=release)
    (release / ".credentials").write_text("the operator's")

    def run(word, **options):
        return said(github.queue([f"""
            echo ">" $(ls ~/.cache/mine) / $(ls /opt/data)
            mkdir -p ~/.cache/mine; touch ~/.cache/mine/{word} /opt/data/{word}
            echo 'int main() {{}}' >a.c; cc -c a.c
            test $PWD = /home/runner/work/app/app
            test ! -e /home/.gpu-runner/release/.credentials
            test -z "$ACTIONS_RUNNER_INPUT_JITCONFIG"
            """], ["one"], **options))

    assert run("main") == ["/"]
    history(node, 1)
    # Nothing says which secrets the first job had.
    assert run("fork", github=FORK) == ["/ main"]
    history(node, 2)
    assert run("again") == ["main / main"]
    if shutil.which("ccache"):
        assert [each["caches"]["ccache"]["hits"] for each in history(node, 3)] == [1, 0, 0]
    assert not github.calls("downloads")

    history(node, 3)
    assert run("cold", github={"run_attempt": "2"},
               variables={"ACTIONS_STEP_DEBUG": "true"}) == ["/ again main"]
    assert "The node's caches start empty, because debug logging is on." in github.jobs[-1].log()
    if shutil.which("ccache"):
        assert history(node, 4)[0]["caches"]["ccache"]["hits"] == 0


def test_a_cancel_on_the_node_runs_the_last_steps(github, node, release, serve, rendezvous,
                                                  scratch):
    (scratch / "hooks").mkdir(mode=0o755)
    (scratch / "hooks/end.sh").write_text(rendezvous.signal("ran", "hook") + "\n")
    node.configure(job={"completed_hook": scratch / "hooks/end.sh"},
                   sandbox={"expose": [packaged_runner(), scratch / "hooks"]})
    serve(runner="official", official_folder=release)
    job = github.queue([f"exec {rendezvous.gate('work')}", rendezvous.signal("ran", "plain"),
                        {"if": "cancelled()", "run": rendezvous.signal("ran", "cancelled")},
                        {"if": "always()", "run": rendezvous.signal("ran", "always")}], ["one"])
    rendezvous.wait_for("work")
    node("cancel", node.status()["jobs"][0]["id"])
    assert job.wait().conclusion == "canceled"
    assert rendezvous.arrivals("ran") == ["cancelled", "always", "hook"]
    assert not any("shutdown signal" in each["message"] for each in job.annotations)
    assert history(node, 1)[0]["result"] == "cancelled"


def test_it_has_time_to_report_when_the_daemon_stops(github, node, release, serve, rendezvous):
    node.configure(node={"drain_timeout": "0s"},
                   job={"stop_grace": "500ms", "cancel_timeout": "1s"})
    serve(runner="official", official_folder=release)
    job = github.queue([f"trap '' INT; {rendezvous.gate('work')}; true"], ["one"])
    rendezvous.wait_for("work")
    node.stop()
    assert (job.state, job.conclusion) == ("completed", "failed")


def test_a_job_that_fails_in_its_set_up_has_its_name_and_result(github, node, release, serve):
    serve(runner="official", official_folder=release)
    job = github.queue([{"uses": "acme/missing@v1"}], ["one"], name="lint")
    assert job.wait().conclusion == "failed"
    (record,) = history(node, 1)
    assert (record["name"], record["repository"], record["result"]) == ("lint", "acme/app",
                                                                        "failure")
    assert node.status()["forges"][0]["lost_jobs"] == 0


def test_a_job_that_never_arrives_is_reported_and_frees_its_gpus(github, node, release, serve):
    serve(runner="official", official_folder=release, idle_timeout="15s")
    github.faults.script("acquirejob", CUT_AFTER)
    job = github.queue(["true"], ["one"], name="gone").wait("running")
    wait_until(lambda: [each["name"] for each in node.status()["jobs"]] == ["gone"], "JobStarted")
    node("reload")
    wait_until(lambda: node.status()["forges"][0]["lost_jobs"] == 1, "the loss to be counted")
    for text in (node("status").out, node.log()):
        assert "may be lost" in text and f"/acme/app/actions/runs/{job.number}" in text
    wait_until(lambda: set(states(node, "status")) == {"free"}, "its GPU")


def test_a_job_lives_through_a_restart_and_gets_its_verdict(github, node, release, serve,
                                                            rendezvous):
    node.machine = None
    driver = nvidia_node(node, count=1)
    serve(runner="official", official_folder=release)
    job = github.queue([{"name": "Work", "run": f"{rendezvous.gate('job')}; exit 1"}], ["one"])
    rendezvous.wait_for("job")
    node.kill()
    node.serve()
    (running,) = node.status()["jobs"]
    assert (running["name"], running["gpus"]) == ("build", driver.addresses)
    shown = node("attach", running["id"], "--", "echo $GITHUB_REPOSITORY $PWD $USER")
    assert shown.out == "acme/app /home/runner/work/app/app runner\n"
    driver.raise_xid(0, 79)
    wait_until(lambda: states(node, "status") == ["quarantined"], "the fault to be seen")
    rendezvous.open("job")
    assert job.wait().conclusion == "failed"
    assert any("Xid 79" in each["message"] for each in job.annotations)
    (record,) = history(node, 1)
    assert (record["result"], record["verdict"]["kind"]) == ("failure", "gpu_fault")
    assert "Work" in [step["name"] for step in record["steps"]]


def test_a_job_that_is_stopped_for_a_dead_gpu_fails(github, node, release, serve, rendezvous):
    node.machine = None
    driver = nvidia_node(node, count=1)
    node.configure(health={"fault_grace": "100ms"})
    serve(runner="official", official_folder=release)
    job = github.queue([f"exec {rendezvous.gate('job')}"], ["one"])
    rendezvous.wait_for("job")
    driver.raise_xid(0, 79)
    assert job.wait().conclusion == "failed"
    (record,) = history(node, 1)
    assert (record["result"], record["verdict"]["kind"]) == ("failure", "gpu_fault")


def test_gpus_on_demand_go_back_once_the_job_has_a_history(github, node, release, serve,
                                                           rendezvous):
    serve({**ONE, "hold": "use", "memory": "1Gi"}, runner="official", official_folder=release)

    def phase_at(gate):
        rendezvous.wait_for(gate)
        return node.status()["jobs"][0]["phase"]

    def queue(name):
        return github.queue([
            {"name": "Prepare", "run": f"sleep 0.5; {rendezvous.gate(name + 'prepare')}"},
            {"name": "Use",
             "run": f'{rendezvous.gate(name + "use")} 3<>"$GPU_RUNNER_SIMULATED_GPU"'},
            {"name": "Pack", "run": f"sleep 1; exec {rendezvous.gate(name + 'pack')}"}], ["one"])

    job = queue("first")
    for gate, phase in (("prepare", "preparing"), ("use", "on_gpus"), ("pack", "on_gpus")):
        assert phase_at("first" + gate) == phase
        rendezvous.open("first" + gate)
    assert job.wait().conclusion == "succeeded"
    history(node, 1)
    job = queue("second")
    rendezvous.open("secondprepare")
    rendezvous.open("seconduse")
    wait_until(lambda: phase_at("secondpack") == "preparing", "the GPU to go back")
    job.cancel()
    assert job.wait().conclusion == "canceled"
    assert history(node, 2)[0]["result"] == "cancelled"


@on_engines("docker26")
def test_its_containers_have_the_jobs_gpus_and_the_pools_files(github, node, release, serve, engine,
                                                               registry, gpu_nodes):
    node.machine = None
    (address,) = gpu_nodes.amd(1)
    node.configure(volume=[{"name": "data", "path": "/opt/data", "writable": True}])
    serve({**ONE, "volumes": ["data"], "files": {"/etc/podinfo/x": "here"}},
          runner="official", official_folder=release)
    image = registry.push("official:1", busybox())
    show = ("echo '>' $GPU_RUNNER_GPUS $GPU_RUNNER_POOL $(cat /etc/podinfo/x) $(ls /opt/data) "
            f"$(head -c0 /dev/kfd {gpu_nodes.nodes[address]} >/dev/null && echo opened)")
    job = github.queue(
        ["touch made /opt/data/kept; echo '>' $PWD/* $(ls /__e /home/runner/work/app/app/made)",
         show,
         {"uses": f"docker://{image}", "with": {"entrypoint": "sh", "args": f'-c "{show}"'}}],
        ["one"], container=image,
        services={"helper": {"image": image, "options": "-t --entrypoint sh --health-interval 1s "
                                                        "--health-cmd \"test ! -e /dev/kfd\""}})
    assert said(job) == ["/__w/app/app/made /home/runner/work/app/app/made /__e: node20",
                         *[f"{address} one here kept opened"] * 2]
    assert list(node.state.glob("volumes/data/**/kept"))


def test_a_job_of_another_repository_is_refused_before_its_steps(github, node, release, serve,
                                                                 rendezvous):
    serve({**ONE, "repositories": ["acme/other"]},
          {"name": "two", "gpus": 2, "repositories": ["acme/*"]},
          runner="official", official_folder=release)
    job = github.queue([{"run": rendezvous.signal("ran"), "if": "always()"}], ["one"])
    assert job.wait().conclusion in ("failed", "canceled")
    assert any("acme/app may not use the pool 'one'" in line for line in job.log())
    (record,) = history(node, 1)
    assert (record["result"], record["verdict"]["kind"]) == ("failure", "runner")
    assert not rendezvous.arrivals("ran")
    assert said(github.queue(["echo '> allowed'"], ["two"])) == ["allowed"]


def test_without_root_its_job_gets_its_own_caches_and_no_credentials(github, node, release, serve):
    folder = shutil.copytree(release, node.folder / "release", symlinks=True)
    (folder / ".credentials").write_text("of a lasting runner")
    # The package may lie in root's home.
    arrange_host(node, f"mount --bind {packaged_runner()} /srv")
    node.configure(job={"env": {**dotnet_variables(), "DOTNET_ROOT": "/srv/lib/dotnet"}},
                   sandbox={"expose": []})
    become_nobody(node)
    serve(runner="official", official_folder=folder)
    job = github.queue([f"""
        cd {node.state}; for cache in caches/*/*/ccache; do touch $cache/entry || true; done
        echo ">" $(ls -A) $(ls -A {folder})
        """], ["one"])
    assert said(job) == ["caches jobs bin externals"]
    (written,) = node.state.glob("caches/*/*/ccache/entry")
    assert written.parents[1].name.startswith("branch-secrets-")
