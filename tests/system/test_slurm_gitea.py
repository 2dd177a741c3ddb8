"""A daemon without root on the login node of a real Slurm, with jobs from a real Gitea."""

import secrets
import shutil
import subprocess
import urllib.parse

import pytest

from fixtures.meddler import Meddler
from fixtures.slurm import COUNT_GPUS, ONE, TWO, WIDE, allocation_of, allocations
from fixtures.support import wait_until
from fixtures.survival_workflows import CALLED, called_with, job_of, workflow_with

CPU = {"name": "cpu", "gpus": 0}


def register(runner, gitea, page, owner, token, status=0, url=None, lines="{}\r\n\r\n{}\r\n"):
    """`page` is for --url, and `owner` is whose registration token it gets."""
    ca_file = shutil.copy(gitea.ca_file, runner.folder)
    runner.configure(actions={"url": gitea.url})
    return runner("register", "--url", (url or gitea.url) + page, "--ca-file", ca_file,
                  "--token", "-", "--queue-token", "-", status=status,
                  stdin=lines.format(gitea.registration_token(owner), token))


@pytest.fixture
def slurm(gitea, make_slurm):
    return make_slurm()


@pytest.fixture
def repository(gitea):
    return gitea.repository()


@pytest.fixture
def serve(slurm, gitea, repository, runner):
    """Registers for the repository and starts the daemon. Gives the token for the queue."""
    def start(*pools, page=f"/{repository.full_name}", scope="read:repository", url=None,
              **settings):
        runner.configure(pool=list(pools), job={"stop_grace": "500ms"},
                         slurm={"enabled": True, "poll_interval": "300ms", **settings})
        token = gitea.access_token(scope)
        register(runner, gitea, page, f"/repos/{repository.full_name}", token["sha1"], url=url)
        runner.serve()
        return token

    return start


def set_partition(slurm, state):
    slurm("scontrol", "update", "PartitionName=main", f"State={state}", as_root=True)


def pending_pools(runner):
    return sorted(each["pool"] for each in allocations(runner, "pending"))


def forge_of(runner):
    return runner.status()["forges"][0]


def test_mixed_jobs_through_a_scancel_and_a_killed_daemon(slurm, serve, repository, runner,
                                                          rendezvous):
    token = serve(ONE, TWO, CPU, idle_timeout="2s")["sha1"]
    checkout = {"uses": "actions/checkout@v4"}
    survivor = job_of(f"echo before; {rendezvous.gate('survivor')}; ls .github", "one")
    survivor["steps"].insert(0, checkout)
    repository.commit(workflow_with(doomed=job_of(rendezvous.gate("doomed"), "two"),
                                    survivor=survivor))
    rendezvous.wait_for("doomed")
    rendezvous.wait_for("survivor")
    assert runner.log().count("submitted allocation") == 2
    for file in (*slurm.shared.glob("controller/**/*"), *slurm.state.glob("slurm/*/*")):
        assert not file.is_file() or token.encode() not in file.read_bytes()

    cancelled = allocation_of(runner, "doomed")["id"]
    slurm("scancel", cancelled)
    assert repository.result("doomed") == "failure"
    assert any(f"allocation {cancelled} on n" in line and "cancelled with scancel" in line
               for line in repository.log("doomed"))

    set_partition(slurm, "DOWN")
    sizes = {"one": 1, "TWO": 2, "cpu": 0}
    labels = {f"job{n}": list(sizes)[n % 3] for n in range(9)}
    # A push to another branch does not cancel the first run.
    repository.commit(workflow_with(foreign=job_of("true", "macos"), **{
        name: job_of(COUNT_GPUS, ["self-hosted", label]) for name, label in labels.items()}),
        new_branch="more")
    expected = ["cpu"] * 3 + ["one"] * 3 + ["two"] * 3
    wait_until(lambda: pending_pools(runner) == expected, "an allocation for each job")
    assert {repository.job(name)["status"] for name in labels} == {"queued"}
    runner.kill()
    runner.serve()
    set_partition(slurm, "UP")
    rendezvous.open("survivor")

    assert repository.result("survivor") == "success"
    assert [line for line in repository.log("survivor") if line in ("before", "workflows")] == [
        "before", "workflows"]
    for name, label in labels.items():
        assert repository.result(name) == "success", repository.log(name)
        assert any(line.startswith(f"opens {sizes[label]} on ") for line in repository.log(name))
    assert repository.job("foreign")["status"] == "queued"
    for job in runner("history", "--json", "--result", "success").json["jobs"]:
        number = f"Job {job['id']} in pool {job['pool']};"
        assert any(line.startswith(number) for line in repository.log(job["name"]))
    wait_until(lambda: not slurm.queue() and not allocations(runner), "the GPUs to be given back")


def test_a_call_needs_no_allocation_but_its_jobs_get_theirs(slurm, serve, repository, runner):
    serve(WIDE, TWO, CPU, idle_timeout="1s")
    set_partition(slurm, "DOWN")
    repository.commit({
        **workflow_with(call={"uses": f"./{CALLED}"}, unnamed=job_of(COUNT_GPUS, "self-hosted")),
        **called_with(both=job_of("srun uname -n", "wide"))})
    # The job that names no pool must not wait for the one without a sandbox.
    wait_until(lambda: pending_pools(runner) == ["two", "wide"], "the allocations")
    set_partition(slurm, "UP")
    assert [repository.result(name) for name in ("call", "unnamed")] == ["success"] * 2
    assert {"n1", "n2"} <= set(repository.log("call"))
    assert any(line.startswith("opens 2 on ") for line in repository.log("unnamed"))


def test_a_drain_keeps_only_the_allocation_of_a_called_job(slurm, serve, repository, runner):
    serve(ONE, TWO, CPU, idle_timeout="1h")
    set_partition(slurm, "DOWN")
    repository.commit({**workflow_with(call={"uses": f"./{CALLED}"}, other=job_of("true", "two")),
                       **called_with(inner=job_of("true", "one"))})
    wait_until(lambda: pending_pools(runner) == ["one", "two"], "the allocations")
    runner("drain")
    wait_until(lambda: pending_pools(runner) == ["one"] and len(slurm.queue()) == 1, "one to go")
    set_partition(slurm, "UP")
    assert repository.result("call") == "success"
    assert repository.job("other")["status"] == "queued"


def test_no_job_is_taken_or_given_gpus_while_it_cannot_start(slurm, serve, repository, runner):
    serve({**ONE, "slurm_partition": "short"}, TWO, idle_timeout="1s")
    repository.commit(workflow_with(a=job_of("true", "self-hosted"),
                                    b=job_of("true", ["self-hosted", "two"]),
                                    c=job_of("true", "two")))
    assert repository.result("c") == "success"
    wait_until(lambda: [each["pool"] for each in allocations(runner)] == ["one"], "one to be left")
    assert [repository.job(name)["status"] for name in "ab"] == ["queued"] * 2
    repository.cancel("a")
    wait_until(lambda: not slurm.queue(), "the allocation to be cancelled")


def test_a_job_that_the_runner_never_gets_holds_no_gpus(slurm, serve, gitea, repository, runner):
    serve(ONE, page="", scope="read:admin", idle_timeout="2s")
    gitea.repository(workflow_with(foreign=job_of("true", "one")))
    [warning] = wait_until(lambda: forge_of(runner)["warnings"], "a warning")
    assert "1 job that the forge does not give to this runner, such as 'foreign'" in warning
    wait_until(lambda: not slurm.queue() and not allocations(runner), "the GPUs to be given back")
    repository.commit(workflow_with(own=job_of("true", "one")))
    assert repository.result("own") == "success"


def test_jobs_run_after_fetches_that_brought_nothing(serve, gitea, repository, runner):
    def lose_races(method, request, forward):
        if method == "FetchTask" and len(relay.calls(method)) in (2, 3, 4):
            return 200, {"tasksVersion": "1"}
        return forward()

    with Meddler(gitea) as relay:
        relay.meddle = lose_races
        serve(ONE, url=relay.url)
        repository.commit(workflow_with(**{name: job_of("true", "one") for name in "abcd"}))
        wait_until(lambda: all(repository.job(name)["status"] == "completed" for name in "abcd"),
                   "the jobs", timeout=40)
        assert not forge_of(runner)["warnings"]
        runner.close()


def test_an_allocation_keeps_its_place_while_the_forge_is_away(slurm, serve, gitea, repository,
                                                               runner):
    serve(ONE, idle_timeout="1s")
    set_partition(slurm, "DOWN")
    repository.commit(workflow_with(job=job_of("true", "one")))
    [pending] = wait_until(slurm.queue, "an allocation")
    gitea.stop()
    wait_until(lambda: forge_of(runner)["state"] == "offline", "the outage")
    age = allocations(runner)[0]["age_seconds"]
    wait_until(lambda: allocations(runner)[0]["age_seconds"] > age + 3, "its idle time to pass")
    assert slurm.queue() == [pending]
    gitea.start()


def test_a_renamed_repository_keeps_its_runner(serve, gitea, repository):
    serve(ONE)
    renamed = repository.api("PATCH", "", {"name": f"{repository.name}-2"})
    repository.full_name = renamed["full_name"]
    repository.commit(workflow_with(job=job_of("true", "one")))
    assert repository.result("job") == "success"


def test_a_job_behind_pages_of_others_is_seen(serve, repository):
    serve(ONE)
    others = job_of("true", "macos", strategy={"matrix": {"leg": list(range(60))}})
    repository.commit(workflow_with(a=others, b=job_of("true", "one")))
    wait_until(lambda: repository.api("GET", "/actions/jobs?status=success")["jobs"], "the job")


def test_a_revoked_token_shows_and_spares_running_jobs(serve, gitea, repository, runner,
                                                       rendezvous):
    token = serve(ONE)
    repository.commit(workflow_with(job=job_of(rendezvous.gate("runs"), "one")))
    rendezvous.wait_for("runs")
    gitea.api("DELETE", f"/users/{gitea.user}/tokens/{token['id']}")
    wait_until(lambda: forge_of(runner)["state"] == "refused", "the refusal")
    assert "another --queue-token" in forge_of(runner)["detail"]
    assert "knows no such access token" in runner("doctor", status=1).out
    rendezvous.open("runs")
    assert repository.result("job") == "success"
    assert token["sha1"] not in runner.log()


class ForgejoPages:
    """For a Meddler: Forgejo's list of a repository's jobs, in place of Gitea's."""

    def __init__(self, repository):
        self._repository = repository

    def __contains__(self, path):
        return path.startswith(f"/api/v1/repos/{self._repository.full_name}/actions/")

    def __getitem__(self, path):
        url = urllib.parse.urlsplit(path)
        if not url.path.endswith("/actions/runners/jobs"):
            return None
        labels = dict(urllib.parse.parse_qsl(url.query)).get("labels", "").split(",")
        states = {"queued": "waiting", "in_progress": "running"}
        return [{"id": job["id"], "name": name, "runs_on": job["labels"],
                 "status": states[job["status"]]}
                for name, job in self._repository.jobs().items()
                if job["status"] in states and set(job["labels"]) <= set(labels)] or None


def test_forgejo_lists_its_jobs_elsewhere(slurm, serve, gitea, repository, runner, rendezvous):
    with Meddler(gitea) as relay:
        relay.pages = ForgejoPages(repository)
        serve(ONE, url=relay.url)
        repository.commit(workflow_with(job=job_of(rendezvous.gate("runs"), ["Linux", "one"])))
        rendezvous.wait_for("runs")
        rendezvous.open("runs")
        assert repository.result("job") == "success"
        assert len(allocations(runner)) == 1
        runner.close()


@pytest.mark.parametrize("page, owner, scope", [
    ("", "/admin", "read:admin"),
    ("/-/admin/actions/runners", "/admin", "read:admin"),
    ("/{org}", "/orgs/{org}", "read:organization"),
    ("/org/{org}/settings/actions/runners", "/orgs/{org}", "read:organization"),
    ("/ci/", "/user", "read:user"),
    ("/user/settings/actions/runners", "/user", "read:user"),
    ("/{repository}.git", "/repos/{repository}", "read:repository"),
    ("/{repository}/settings/actions/runners", "/repos/{repository}", "read:repository"),
])
def test_the_url_says_whose_queue_the_token_must_read(gitea, repository, runner, page, owner,
                                                      scope):
    org = gitea.api("POST", "/orgs", {"username": f"org-{secrets.token_hex(4)}"})["name"]
    page, owner = (each.format(org=org, repository=repository.full_name) for each in (page, owner))
    runner.configure(slurm={"enabled": True}, pool=[ONE])
    wrong = gitea.access_token("read:issue")["sha1"]
    refused = register(runner, gitea, page, owner, wrong, status=1)
    assert scope in refused.err and wrong not in refused.err and not gitea.runners()
    register(runner, gitea, page, owner, gitea.access_token(scope)["sha1"])
    assert len(gitea.runners()) == 1


def test_mistakes_in_the_tokens_are_named(gitea, repository, runner):
    runner.configure(slurm={"enabled": True}, pool=[ONE])
    page, own = f"/{repository.full_name}", f"/repos/{repository.full_name}"
    for url, owner, lines, status, words in [
            (page, own, "{}\n", 2, "read two lines"),
            (page, own, "{1}\n{0}\n", 1, "no such access token"),
            (page + "x", own, "{}\n{}", 1, "no such repository"),
            (page, "/user", "{}\n{}", 1, "is not for what --url names")]:
        assert words in register(runner, gitea, url, owner, gitea.token, status, lines=lines).err
    assert not list(runner.state.glob("registrations/*.json"))
    tokens = f'"{gitea.registration_token(own)}"\r\n{gitea.token}\r\n'.encode("utf-16")
    subprocess.run(runner.command_line("register", "--url", gitea.url + page, "--token", "-",
                                       "--queue-token", "-", "--ca-file", gitea.ca_file),
                   input=tokens, env=runner.env, check=True)


def test_the_second_token_goes_with_slurm(slurm, gitea, runner):
    assert "with slurm.enabled" in register(runner, gitea, "", "/admin", gitea.token, status=2).err
    plain = ["register", "--url", gitea.url, "--ca-file", shutil.copy(gitea.ca_file, runner.folder),
             "--token", gitea.registration_token()]
    runner(*plain)
    runner.configure(slurm={"enabled": True}, pool=[ONE])
    for command in ([*plain, "--name", "other"], ["serve"]):
        assert "on Gitea or Forgejo --queue-token" in runner(*command, status=2).err
    assert len(gitea.runners()) == 1
    assert "--name login" in runner("doctor", status=1).out
