"""A daemon without root on the login node of a real Slurm, with jobs from the GitHub stand-in."""

import pytest

from fixtures.slurm import (COUNT_GPUS, GPUS_PER_NODE, MUNGE_SOCKET, ONE, SHARED, TWO, WIDE,
                            allocation_of, allocations)
from fixtures.support import wait_until


@pytest.fixture
def slurm(github, make_slurm):
    return make_slurm()


@pytest.fixture
def serve(github, runner):
    """Registers and starts the daemon with these pools and [slurm] settings. Gives the token."""
    def start(*pools, **settings):
        runner.configure(pool=list(pools), job={"stop_grace": "500ms"},
                         slurm={"enabled": True, "poll_interval": "300ms", **settings})
        token = github.personal_token()
        github.register(runner, token=token)
        runner.serve()
        return token

    return start


def wait_for_trouble(runner, *words):
    def found():
        return [line for line in runner.status()["slurm"]["troubles"]
                if all(word in line for word in words)]

    return wait_until(found, f"a trouble with {words}")[0]


def logged_allocation(job):
    return next(line for line in job.log() if line.startswith("Slurm allocation ")).split()[2]


def assert_failed_for(job, cause):
    assert job.wait().conclusion == "failed"
    assert any(cause in each["message"] for each in job.annotations), job.annotations
    assert any(cause in line for line in job.log("Complete job")), job.log()


def test_twenty_jobs_through_a_scancel_and_a_killed_daemon(slurm, serve, github, runner,
                                                           rendezvous):
    serve(ONE, TWO, {"name": "cpu", "gpus": 0}, idle_timeout="2s")
    doomed = github.queue([rendezvous.gate("doomed")], ["two"], name="doomed")
    survivor = github.queue(["echo before", rendezvous.gate("survivor"), "echo after"], ["one"],
                            name="survivor")
    rendezvous.wait_for("doomed")
    rendezvous.wait_for("survivor")
    sizes = {"one": 1, "two": 2, "cpu": 0}
    others = [github.queue([COUNT_GPUS, rendezvous.gate("others", n), f"exit {int(n == 7)}"],
                           [list(sizes)[n % 3]], name=f"job{n}") for n in range(18)]

    cancelled = allocation_of(runner, doomed.name)["id"]
    slurm("scancel", cancelled)
    assert_failed_for(doomed, f"allocation {cancelled} on n")
    assert_failed_for(doomed, "was cancelled with scancel")

    # A kill loses a job that is just on its way from GitHub, so Slurm starts no more for now.
    rendezvous.wait_for("others", 2)
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN", as_root=True)
    wait_until(lambda: len(slurm.queue("--states=RUNNING")) == rendezvous.waiting("others") + 1,
               "each allocation to have a job")
    assert slurm.queue("--states=PENDING")
    before = allocation_of(runner, survivor.name)["id"]
    runner.kill()
    runner.serve()
    assert allocation_of(runner, survivor.name)["job"]
    wait_until(lambda: allocation_of(runner, survivor.name)["id"] == before, "its allocation's id")
    slurm("scontrol", "update", "PartitionName=main", "State=UP", as_root=True)
    rendezvous.open("survivor")
    rendezvous.open("others")

    assert survivor.wait().conclusion == "succeeded"
    assert [line for line in survivor.log() if line in ("before", "after")] == ["before", "after"]
    for n, job in enumerate(others):
        assert job.wait().conclusion == ("failed" if n == 7 else "succeeded"), job.log()
        assert any(line.startswith(f"opens {sizes[job.labels[0]]} on ") for line in job.log())
    assert sorted(map(int, rendezvous.arrivals("others"))) == list(range(18))
    assert len({logged_allocation(job) for job in others}) < 18
    assert runner("history", "--json").json["count"] == 20
    assert "after" in runner("logs", "survivor").out

    wait_until(lambda: not slurm.queue() and not allocations(runner), "the GPUs to be given back")
    assert not list(slurm.state.glob("slurm/*"))
    assert not github.runners()


def test_a_job_of_two_nodes_runs_srun(slurm, serve, github):
    serve(WIDE, TWO)
    job = github.queue([f"echo '{COUNT_GPUS}' >count.sh", "srun bash count.sh",
                        'echo "nodes: $SLURM_JOB_NUM_NODES"'], ["wide"])
    assert job.wait().conclusion == "succeeded", job.log()
    assert {"opens 1 on n1", "opens 1 on n2", "nodes: 2"} <= set(job.log())
    assert any("This job has no sandbox" in line for line in job.log())

    # The set of the smaller pool would be the usual one for it.
    unnamed = github.queue(['echo "pool: $GPU_RUNNER_POOL"'], ["self-hosted"])
    assert "pool: two" in unnamed.wait().log()


def test_the_tasks_that_a_job_leaves_end_before_the_next_job(slurm, serve, github):
    serve(WIDE, idle_timeout="10m")
    first = github.queue(["srun bash -c 'touch up; exec sleep 1000' &>/dev/null &\n"
                          "until test -e up; do sleep 0.1; done"], ["wide"]).wait()
    second = github.queue(["timeout 40 srun true"], ["wide"]).wait()
    assert (first.conclusion, second.conclusion) == ("succeeded", "succeeded")
    assert logged_allocation(first) == logged_allocation(second)


def test_a_job_of_one_node_reaches_neither_slurm_nor_credentials(slurm, serve, github, runner,
                                                                 rendezvous):
    runner.env["SOME_TOKEN"] = "in-the-daemons-variables"
    token = serve(ONE)
    paths = ["user/home/secret", "user/state/registrations", "user/state/slurm", "spool/*/job*",
             "munge/socket", "gpu-runner"]
    job = github.queue([f"""
        cd {SHARED}
        for each in {" ".join(paths)}; do test ! -e $each || echo "sees $each"; done
        if munge --socket {MUNGE_SOCKET} --no-input; then echo "sees a credential"; fi
        if env | grep -e ^SLURM -e ^SOME_TOKEN; then echo "sees variables"; fi
        """, rendezvous.gate("runs")], ["one"], secrets={"KEY": "the-jobs-secret"})
    rendezvous.wait_for("runs")

    assert all(list(slurm.shared.glob(path)) for path in paths)
    allocation = allocation_of(runner, job.name)
    known = slurm("scontrol", "show", "job", allocation["id"]).encode()
    for file in (*slurm.shared.glob("controller/**/*"), *slurm.shared.glob("spool/**/*"),
                 *slurm.state.glob("slurm/*/*")):
        known += file.read_bytes() if file.is_file() else b""
    assert b"slurm-allocation" in known
    for secret in (token, job.token, "the-jobs-secret", "in-the-daemons-variables"):
        assert secret.encode() not in known

    rendezvous.open("runs")
    assert job.wait().conclusion == "succeeded", job.log()
    assert [line for line in job.log() if line.startswith("sees ")] == ["sees gpu-runner"]


def test_each_end_has_its_true_cause(slurm, serve, github, runner, rendezvous):
    serve({"name": "whole", "gpus": GPUS_PER_NODE})

    def start(name):
        job = github.queue(["echo started", rendezvous.gate(name),
                            {"run": "echo tidied", "if": "always()"}], ["whole"], name=name)
        rendezvous.wait_for(name)
        return job, allocation_of(runner, job.name)

    job, _ = start("cancelled")
    job.cancel()
    assert job.wait().conclusion == "canceled" and "tidied" in job.log()

    job, allocation = start("pre-empted")
    slurm("srun", "--partition=urgent", f"--nodelist={allocation['nodes']}",
          f"--gres=gpu:{GPUS_PER_NODE}", "--chdir=/", "true")
    assert_failed_for(job, "was pre-empted")

    job, allocation = start("dead")
    wait_until(lambda: "started" in job.live_lines(), "its first line")
    slurm.cut_power(allocation["nodes"])
    assert_failed_for(job, f"on {allocation['nodes']} has ended because a node failed")
    assert "started" in job.log()

    job, _ = start("stopped")
    assert runner.stop() == 0
    assert job.wait().conclusion == "failed"
    wait_until(lambda: not slurm.queue(), "squeue to be empty", timeout=30)
    assert not list(slurm.state.glob("slurm/*/setup.json"))


def test_a_job_that_its_allocation_never_took_goes_to_another(slurm, serve, github, runner):
    serve(ONE, idle_timeout="10m")
    github.queue(["true"], ["one"]).wait()
    [hung] = wait_until(lambda: allocations(runner, "idle"), "it to be idle")
    slurm.freeze(hung["nodes"])
    job = github.queue(["true"], ["one"])
    wait_until(lambda: allocations(runner, "busy"), "it to be given the job")
    slurm.cut_power(hung["nodes"])
    assert job.wait().conclusion == "succeeded" and logged_allocation(job) != hung["id"]


def test_without_a_daemon_an_allocation_ends_by_itself(slurm, serve, github, runner, rendezvous):
    serve(ONE, idle_timeout="2s")
    job = github.queue([rendezvous.gate("runs"), "echo after"], ["one"])
    rendezvous.wait_for("runs")
    runner.kill()
    rendezvous.open("runs")
    wait_until(lambda: not slurm.queue(), "the allocation to end")
    runner.serve()
    assert job.wait().conclusion == "succeeded" and "after" in job.log()


def test_no_job_starts_where_it_is_known_not_to_fit(slurm, serve, github, runner):
    serve({**ONE, "slurm_time_limit": "2h", "slurm_min_time_left": "10m"}, idle_timeout="10m")

    def run(name):
        return logged_allocation(github.queue(["true"], ["one"], name=name).wait())

    def shorten(allocation, minutes):
        slurm("scontrol", "update", f"JobId={allocation}", f"TimeLimit={minutes}")
        wait_until(lambda: all(each["seconds_left"] <= 60 * minutes for each in allocations(runner)
                               if each["id"] == allocation), "the daemon to see the limit")

    first = run("long")
    [times] = slurm.state.glob("run-times/*")
    times.write_text(f"gpu-runner run-times 1\n{3600 * 1000}\n")
    assert run("long") == first
    shorten(first, 30)
    assert run("short") == first
    second = run("long")
    assert second != first

    shorten(second, 5)
    wait_until(lambda: not slurm.queue(), "both to be given back")

    times.write_text(f"gpu-runner run-times 1\n{5 * 3600 * 1000}\n")
    job = github.queue(["true"], ["one"], name="long").wait()
    assert job.conclusion == "failed" and "usually takes 5h" in job.annotations[0]["message"]


def test_status_names_what_slurm_refuses_or_holds_back(slurm, serve, github, runner):
    pools = [{**ONE, "name": "typo", "slurm_partition": "mian"},
             {**ONE, "name": "account", "slurm_partition": "lab", "slurm_account": "other"},
             {"name": "huge", "gpus": 64},
             {**ONE, "name": "held", "slurm_partition": "short"}]
    serve(*pools, max_pending=2)
    jobs = [github.queue(["true"], [pool["name"]]) for pool in (*pools, *[pools[-1]] * 4)]
    wait_for_trouble(runner, "Pool 'typo'", "invalid partition specified: mian", "The next try is")
    wait_for_trouble(runner, "Pool 'huge'", "Requested node configuration is not available")
    wait_for_trouble(runner, "Pool 'account'", "account", "(lab allows lab")
    wait_for_trouble(runner, "Pool 'held'", "PartitionTimeLimit")
    wait_until(lambda: len(slurm.queue("--name=gpu-runner-held")) == 2, "two to be pending")
    shown = runner("status").out
    assert "Slurm: Pool 'typo'" in shown and "ALLOCATION" in shown
    pending = slurm.queue()

    # A daemon with other settings replaces what the last one left.
    runner.kill()
    runner.configure(pool=[{**ONE, "name": pool["name"]} for pool in pools])
    assert len(slurm.queue("--name=gpu-runner-held")) == 2
    runner.serve()
    assert [job.wait().conclusion for job in jobs] == ["succeeded"] * len(jobs)
    assert not set(pending) & set(slurm.queue())
    assert runner.status()["slurm"]["troubles"] == []


def test_a_queue_that_never_starts_is_tried_again(slurm, serve, github, runner):
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN", as_root=True)
    serve(ONE, pending_timeout="3s")
    job = github.queue(["true"], ["one"])
    wait_for_trouble(runner, "did not start within slurm.pending_timeout", "PartitionDown")
    runner.configure(slurm={"pending_timeout": "1h"})
    runner("reload")
    slurm("scontrol", "update", "PartitionName=main", "State=UP", as_root=True)
    assert job.wait().conclusion == "succeeded" and logged_allocation(job) != "1"


def test_jobs_go_on_while_the_controller_is_down(slurm, serve, github, runner, rendezvous):
    serve(ONE, TWO)
    running = github.queue([rendezvous.gate("runs")], ["one"])
    rendezvous.wait_for("runs")
    slurm.stop_controller()
    wait_for_trouble(runner, "controller does not answer", "Unable to contact slurm controller")
    waiting = github.queue(["true"], ["two"])
    rendezvous.open("runs")
    assert running.wait().conclusion == "succeeded"
    slurm.start_controller()
    assert waiting.wait().conclusion == "succeeded"
    assert runner.status()["slurm"]["troubles"] == []


def test_an_allocation_that_cannot_serve_says_why(github, make_slurm, serve, runner):
    make_slurm(constrains_devices=False)
    serve(ONE, {"name": "lost", "slurm_options": ["--error=/nowhere/errors"], "gpus": 0})
    jobs = [github.queue(["true"], [pool]) for pool in ("one", "lost")]
    wait_for_trouble(runner, "Pool 'one'", "granted 1 GPU but can open 3", "ConstrainDevices")
    wait_for_trouble(runner, "Pool 'lost'", "check that the compute nodes see")
    assert [job.state for job in jobs] == ["assigned"] * 2


def test_a_drain_gives_the_gpus_back(slurm, serve, github, runner):
    serve(ONE, idle_timeout="10m")
    for command in (["config", "check"], ["config", "show"], ["gpus"]):
        runner(*command)
    assert "the GPUs are Slurm's" in runner("doctor", status=None).out
    github.queue(["true"], ["one"]).wait()
    runner("drain", "--wait")
    job = github.queue(["true"], ["one"])
    wait_until(lambda: not slurm.queue(), "the allocation to end")
    assert job.runner is None
    runner("resume")
    assert job.wait().conclusion == "succeeded"


@pytest.mark.parametrize("tables, message", [
    ({"pool": []}, "there is no [[pool]]"),
    ({"pool": [{**ONE, "hold": "use"}]}, "an allocation keeps its GPUs"),
    ({"pool": [{**ONE, "slurm_min_time_left": "4h"}]}, "not below its slurm_time_limit"),
    ({"pool": [{**ONE, "slurm_options": ["--time=5"]}]}, "set slurm_time_limit"),
    ({"pool": [{**ONE, "slurm_options": ["-p gpu"]}]}, "must be one long option"),
    ({"pool": [{**ONE, "slurm_options": ["--chd=/tmp"]}]}, "must not be --chdir"),
    ({"debug": {"relay_key": "credential:relay"}}, "compute nodes cannot read the credential"),
    ({"pool": [WIDE], "sandbox": {"isolation": "required"}}, "can have no sandbox"),
    ({"share": [{"repositories": ["acme/*"]}]}, "remove each [[share]]"),
    ({"github": {"runner": "official"}}, "cannot run under Slurm"),
    ({}, "sbatch is not on the PATH"),
])
def test_wrong_settings_are_refused(runner, tables, message):
    runner.configure(**{"slurm": {"enabled": True}, "pool": [ONE], **tables})
    for command in (["serve"], ["config", "check"]):
        refused = runner(*command, status=None, env={"PATH": "/nowhere"})
        assert refused.status != 0 and message in refused.out + refused.err


def test_only_scale_sets_can_be_registered(github, runner):
    runner.configure(slurm={"enabled": True}, pool=[ONE])
    assert "needs an App or a personal access token" in github.register(runner, status=2).err
    assert not github.runners()
