"""Several repositories on one node: who goes first, who may use a pool, and why a job waits."""

import pytest

from fixtures.fleet import call_of, matrix_of
from fixtures.job import workflow_of
from fixtures.support import wait_until
from fixtures.survival_workflows import CALLED, called_with, job_of, workflow_with
from fixtures.web import Web


@pytest.fixture
def small(node):
    """With two GPUs."""
    cards = [gpu["pci"] for gpu in node("gpus", "--json").json["gpus"][:2]]
    node.configure(node={"gpus": cards})
    return node


def waiting(node, count):
    def found():
        jobs = [job for job in node.status()["jobs"] if job["state"] == "waiting"]
        return len(jobs) == count and all(job["wait"]["lacks"] != "checks" for job in jobs) and jobs

    return wait_until(found, f"{count} jobs to wait")


def test_a_short_job_passes_a_sweep_and_status_tells_why_each_waits(small, gitea, rendezvous):
    small.register(gitea)
    small.serve()
    # The jobs of a call all come to the node at once.
    sweep = gitea.repository(call_of(matrix_of("gpu", rendezvous.gate("leg${{ matrix.leg }}"), 8)))
    rendezvous.wait_for("leg0")
    rendezvous.wait_for("leg1")
    short = gitea.repository({**called_with(inner=job_of(rendezvous.gate("short"), "gpu")),
                              **workflow_with(quick={"uses": f"./{CALLED}"})})
    last = waiting(small, 7)[-1]
    assert (last["repository"], last["branch"], last["actor"]) == (short.full_name, "main",
                                                                   short.full_name.split("/")[0])
    assert (last["wait"]["lacks"], last["wait"]["holders"]) == ("gpus", ["1", "2"])
    assert last["step"] is None
    status = small.status()
    assert status["jobs"][0]["step"].startswith("Run bash -c") and status["jobs"][0]["wait"] is None
    assert status["full_pools"] == ["mi300x-1gpu", "mi300x-2gpu"]
    assert {(share["name"].split("/", 1)[1], share["gpus"], share["waiting_jobs"])
            for share in status["shares"]} == {(sweep.full_name, 2, 6), (short.full_name, 0, 1)}
    shown = small("status").out
    assert "Job 9: Waits for 1 GPU, held by jobs 1, 2; earlier runs do not tell" in shown
    assert "No room in mi300x-1gpu, mi300x-2gpu. Jobs for these pools stay on the forge" in shown

    rendezvous.open("leg0")
    rendezvous.wait_for("short")
    assert not rendezvous.arrivals("leg2")


def test_a_known_short_job_gets_the_next_lease_on_demand(small, gitea, rendezvous):
    def on_gpu(script):
        return f'{{ {script}; }} 9<>"$GPU_RUNNER_SIMULATED_GPU"'

    def waits_for_gpus(count):
        wait_until(lambda: [job["phase"] for job in small.status()["jobs"]].count(
            "waiting_for_gpus") == count, f"{count} jobs to wait for GPUs")

    small.configure(pool_defaults={"hold": "use"})
    small.register(gitea)
    small.serve()
    script = on_gpu(rendezvous.signal("short") + "; sleep 2")
    short = gitea.repository(workflow_with(quick=job_of(script, "gpu")))
    assert short.result("quick") == "success"
    leg = "${{ matrix.leg }}"
    gate = f"{rendezvous.signal('leg', leg)}; {rendezvous.gate(leg)}"
    gitea.repository(call_of(matrix_of("gpu", on_gpu(gate), 4)))
    first, _ = rendezvous.wait_for("leg", 2)
    waits_for_gpus(2)
    short.commit({"more": ""})
    waits_for_gpus(3)
    assert sorted(share["waiting_jobs"] for share in small.status()["shares"]) == [1, 2]
    web = Web(small)
    (small.folder / "token").write_text(web.token)
    (small.folder / "nodes").write_text(f"{web.url} token")
    assert small("fleet", "--json", "--nodes", "nodes").json["jobs"] == {"running": 2, "waiting": 3}

    def sweep_is_far_ahead():
        hours = {share["waiting_jobs"]: share["recent_gpu_hours"]
                 for share in small.status()["shares"]}
        return hours[2] > 3 * hours[1]

    wait_until(sweep_is_far_ahead, "the sweep to get far ahead")
    rendezvous.open(first)
    rendezvous.wait_for("short", 2)
    assert len(rendezvous.arrivals("leg")) == 2


def test_a_limit_leaves_gpus_to_the_jobs_behind_it(small, gitea, rendezvous):
    capped, other = gitea.repository(), gitea.repository()
    small.configure(share=[{"repositories": [capped.full_name.upper()], "max_gpus": 1}])
    small.register(gitea)
    small.serve()
    capped.commit(workflow_with(sweep=matrix_of("gpu", rendezvous.gate("sweep"), 3),
                                large=job_of("true", "gpu-2")))
    rendezvous.wait_for("sweep")
    other.commit(workflow_with(job=job_of("true", "gpu")))
    assert other.result("job") == "success"
    (running,) = [job["id"] for job in small.status()["jobs"] if job["state"] == "running"]
    assert [(job["wait"]["lacks"], job["wait"]["holders"])
            for job in waiting(small, 2)] == [("max_gpus", [running])] * 2
    small.kill()
    small.serve()
    waiting(small, 2)
    assert len(rendezvous.arrivals("sweep")) == 1
    rendezvous.open("sweep")
    rendezvous.wait_for("sweep", 3)
    assert capped.result("large") == "failure"
    assert "may have only 1 at once" in "\n".join(capped.log("large"))


def test_a_pool_is_for_its_repositories_alone(node, gitea, rendezvous):
    ours, theirs = gitea.repository(), gitea.repository()
    node.configure(pool=[{"name": "ours", "gpus": 1, "repositories": [ours.full_name]},
                         {"name": "elsewhere", "gpus": 1, "repositories": ["github.com/*/*"]},
                         {"name": "open", "gpus": 1}])
    node.register(gitea)
    node.serve()
    script = rendezvous.signal("ran", "$GITHUB_REPOSITORY $GITHUB_JOB $GPU_RUNNER_POOL")
    ours.commit(workflow_with(named=job_of(script, "ours")))
    theirs.commit(workflow_with(named=job_of(script, "ours"), far=job_of(script, "elsewhere"),
                                any=job_of(script, "self-hosted")))
    assert [ours.result("named"), *map(theirs.result, ("named", "far", "any"))] == [
        "success", "failure", "failure", "success"]
    assert sorted(rendezvous.arrivals("ran")) == sorted([f"{ours.full_name} named ours",
                                                         f"{theirs.full_name} any open"])
    log = "\n".join(theirs.log("named"))
    assert f"{theirs.full_name} may not use the pool 'ours'" in log and ours.full_name not in log
    refused = node("history", "--json", "--verdict", "runner").json["jobs"]
    assert {(job["name"], job["started"]) for job in refused} == {("named", None), ("far", None)}


def test_plan_tells_which_pools_a_repository_may_use(node):
    node.configure(pool=[{"name": "closed", "gpus": 1, "repositories": ["others/*"]},
                         {"name": "open", "gpus": 1}, {"name": "large", "gpus": 4}],
                   share=[{"repositories": ["*"], "max_gpus": 2}])
    files = workflow_with(named=job_of("true", "closed"), any=job_of("true", "self-hosted"),
                          large=job_of("true", "large"))
    named, unnamed, large = node.run(*files.values(), command="plan").json["jobs"]
    assert "may not use the pool 'closed'" in named["refusals"][0]
    assert unnamed["pool"] == "open" and "refusals" not in unnamed
    assert "may have only 2 at once" in large["refusals"][0]


def test_registrations_of_their_own_take_turns(small, gitea, rendezvous):
    """Gitea hands the oldest job out first, so only a registration lets the node choose."""
    small.configure(gitea={"poll_interval": "2s"}, pool=[{"name": "pair", "gpus": 2}])
    sweep, short = gitea.repository(), gitea.repository()
    for name, repository in (("sweep", sweep), ("short", short)):
        token = repository.api("POST", "/actions/runners/registration-token")["token"]
        small("register", "--url", gitea.url, "--token", "-", "--ca-file", gitea.ca_file,
              "--name", name, stdin=token + "\n")
    sweep.commit(workflow_with(sweep=matrix_of("pair", rendezvous.gate("ran", "sweep"), 4)))
    small.serve()
    rendezvous.wait_for("ran")
    short.commit(workflow_with(job=job_of(rendezvous.gate("ran", "short"), "pair")))
    short.job("job")
    rendezvous.open("ran")
    assert rendezvous.wait_for("ran", 5).index("short") < 3


def test_a_wait_has_a_likely_end_once_the_holder_has_a_history(small, gitea, rendezvous):
    small.register(gitea)
    small.serve()
    repository = gitea.repository()

    def second_wait(name):
        repository.commit(call_of(matrix_of("gpu-2", rendezvous.gate(name), 2)))
        rendezvous.wait_for(name)
        return waiting(small, 1)[0]["wait"]

    assert second_wait("first")["starts_in_seconds"] is None
    rendezvous.open("first")
    wait_until(lambda: len(list(small.state.glob("run-times/*"))) == 2 and
               not small.status()["jobs"], "the run times")
    for record in small.state.glob("run-times/*"):
        record.write_text("gpu-runner run-times 1\n600000\n")
    wait = second_wait("timed")
    assert 400 < wait["starts_in_seconds"] <= 600 and "likely for another " in wait["text"]
    small("reload")
    assert 400 < waiting(small, 1)[0]["wait"]["starts_in_seconds"] <= wait["starts_in_seconds"] + 1


def test_status_holds_thousands_of_jobs_and_their_names_stay_text(small, gitea, rendezvous):
    small.register(gitea)
    small.serve()
    job = {**matrix_of("gpu-2", rendezvous.gate("leg"), 250), "name": "a\x1b[2Jb\nc" + "x" * 150}
    gitea.repository({**called_with(**{f"job{number}": job for number in range(6)}),
                      **workflow_with(call={"uses": f"./{CALLED}"})})
    wait_until(lambda: len(small.status()["jobs"]) == 1500, "all jobs to be listed")
    shown = small("status").out
    assert "\x1b" not in shown and "\nc" not in shown and "more; --json has all" in shown


def test_config_check_warns_of_patterns_that_match_nothing(node):
    node.run(workflow_of("- run: 'true'"))
    (known,) = [each["repository"] for each in node("history", "--json").json["repositories"]]
    owner = known.split("/")[0]
    node.configure(share=[{"repositories": [f"{owner}/*", "pytorch"], "weight": 2},
                          {"repositories": [known]}],
                   pool_defaults={"repositories": [known + "x", f"gihub.com/{known}"]})
    checked = node("config", "check", "--json")
    typo, shadowed, host, pool = checked.json["warnings"]
    assert checked.json["ok"] and "warning: " + typo in checked.err
    assert "'pytorch' in [[share]] matches no repository" in typo and "'pytorch/*'" in typo
    assert "an earlier share" in shadowed and f"did you mean '{known}'" in pool
    assert f"'gihub.com/{known}' in a pool's repositories matches no repository" in host
    assert node("config", "show", "--json").json["share"][0]["weight"] == 2
    for share, error in (({"weight": 2}, "names no repository"),
                         ({"repositories": ["a/b, c/d"]}, "must be one pattern"),
                         ({"repositories": ["git:3000/a/b"]}, "without a scheme or port"),
                         ({"repositories": ["a/b"], "weight": 0}, "must be from 1 to")):
        node.configure(share=[share])
        assert error in node("config", "check", status=2).err
