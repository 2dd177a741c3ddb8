"""Images are pulled before their job has GPUs, and refreshed while the node has no job."""

import json
import os
import signal

import pytest

from fixtures.engine import on_engines
from fixtures.images import busybox
from fixtures.job import run_job
from fixtures.on_demand import Project, job_of
from fixtures.registry_front import RegistryFront
from fixtures.support import wait_until
from fixtures.survival import wait_for_no_leaks
from fixtures.survival_workflows import workflow_with

only_docker = on_engines("docker26")
SHOW = 'echo "> $(cat /name)"'
PULLING = "Pulling the job's images"


@pytest.fixture
def front(registry):
    with RegistryFront(registry) as running:
        yield running


def publish(registry, name, tag=None):
    return registry.push(tag or f"{name}-{os.urandom(3).hex()}:1", busybox().plus({"name": name}))


def records(runner):
    """The file of each stored image, by its name."""
    files = (path for path in runner.state.glob("images/*/records/*") if len(path.name) == 64)
    return {json.loads(path.read_text())["image"]["name"]: path for path in files}


def states(runner):
    return sorted((job["name"], job["state"], job["phase"]) for job in runner.status()["jobs"])


def before_start(job):
    """What the log has before the job's agent says its first word."""
    return job.lines[:next(n for n, line in enumerate(job.lines) if line.startswith("Runner '"))]


def test_all_of_a_jobs_images_come_before_its_gpus(node, engine, front, rendezvous):
    own, service, step = (publish(front, name) for name in ("own", "service", "step"))
    front.flowing.clear()
    first = job_of([SHOW, {"uses": f"docker://{step}", "with": {"args": "true"}}], "gpu-8",
                   container="${{ matrix.image }}",
                   strategy={"matrix": {"image": [own]}},
                   services={"helper": {"image": service, "options": "-t"}})
    run = Project(node).start_jobs({"first": first,
                                    "second": job_of([rendezvous.gate("second")], "gpu-8")})
    rendezvous.wait_for("second")
    run.wait_for(PULLING)
    front.flowing.set()
    run.wait_for("first.* Waiting for room")
    assert records(node).keys() == {own, service, step}
    front.fetched.clear()
    rendezvous.open("second")
    run.finish()
    assert "> own" in run.log()
    assert front.fetched == []


@only_docker
def test_a_job_whose_images_are_there_keeps_its_turn(node, engine, front):
    image = publish(front, "pools")
    node.configure(pool=[{"name": "all", "gpus": 8, "image": image}])
    assert PULLING in before_start(run_job(node, f"- run: {SHOW}", label="all"))[0]
    run = Project(node).start_jobs({name: job_of([f'echo "> {name}"'], "all") for name in "abc"})
    run.finish()
    assert run.said() == ["a", "b", "c"]
    assert PULLING not in run.log()


@only_docker
def test_the_pull_has_the_jobs_credentials_and_hides_its_secrets(node, engine, private_registry):
    image = publish(private_registry, "private", f"hush-{os.urandom(3).hex()}:1")
    keys = f"""
        env: {{WORD: "${{{{ secrets.WORD }}}}"}}
        container:
          image: {image}
          credentials: {{username: {private_registry.user}, password: "${{{{ env.WORD }}}}"}}
        """

    def run(password, status):
        return run_job(node, f"- run: {SHOW}", "--secret", "WORD", "--secret", "NAME=hush",
                       env={"WORD": password}, keys=keys, label="gpu-1", status=status)

    job = run(private_registry.password, 0)
    assert job.said == ["private"]
    assert any(line.endswith("Download complete") for line in before_start(job))
    assert "hush" not in job.text and private_registry.password not in job.text

    job = run("wrong-word", 1)
    assert "The pull failed" in before_start(job)[-1]
    assert "its `credentials`" in job.annotations("error")[0]
    assert job.ending["verdict"]["kind"] == "job"


@only_docker
@pytest.mark.parametrize("settings, options, error", [
    ({"containers": {"pull": "never"}}, "", "containers.pull"),
    ({}, "--pull never", "containers.pull"),
    ({"pool_defaults": {"container_images": ["other/*"]}}, "", "container_images"),
])
def test_nothing_is_pulled_that_the_job_may_not_have(node, engine, front, settings, options, error):
    node.configure(**settings)
    container = json.dumps({"image": publish(front, "barred"), "options": options})
    job = run_job(node, "- run: exit", keys=f"container: {container}", label="gpu-1", status=1)
    assert error in job.annotations("error")[0]
    assert front.fetched == []


@only_docker
def test_an_interrupt_ends_the_pull(node, engine, front):
    front.flowing.clear()
    run = Project(node).start([SHOW], "gpu-1", container=publish(front, "unwanted"))
    wait_until(front.blobs, "the pull to be under way")
    run.process.send_signal(signal.SIGINT)
    assert run.finish(1).job("main")["result"] == "cancelled"
    assert "Set up job" not in run.log()
    assert records(node) == {} and not list(node.state.glob("images/*/scratch/*/engine"))


@only_docker
def test_a_pull_goes_through_restarts_and_the_node_takes_few_such_jobs(node, engine, gitea, front):
    node.configure(gitea={"glance_interval": "1h"})
    node.register(gitea)
    node.serve()
    front.flowing.clear()
    image = publish(front, "slow")
    repository = gitea.repository(workflow_with(
        **{name: job_of([SHOW], "gpu-8", container=image) for name in "abc"}))
    pulling = [(name, "waiting", "pulling_images") for name in "ab"]
    for end in (node.kill, node.leave, None):
        wait_until(lambda: states(node) == pulling, "two jobs to wait for their image")
        assert {gpu["state"] for gpu in node.status()["gpus"]} == {"free"}
        if end:
            end()
            node.serve()
    assert "pulling images" in node("status").out

    node("cancel", next(job["id"] for job in node.status()["jobs"] if job["name"] == "a"))
    wait_until(lambda: [name for name, _, _ in states(node)] == ["b", "c"], "the next job")
    front.flowing.set()
    assert [repository.result(name) for name in "bc"] == ["success"] * 2
    assert "> slow" in repository.log("b")
    wait_for_no_leaks(node)


def serve_refreshing(runner, **containers):
    runner.configure(containers={"refresh_interval": "200ms", **containers})
    runner.serve()


def wait_for_rounds(front, image, rounds=2):
    path = f"/v2/{image.partition('/')[2].replace(':', '/manifests/')}"
    before = front.asked.count(path)
    wait_until(lambda: front.asked.count(path) >= before + rounds, "the node to look at the tag")


@only_docker
def test_a_registry_that_is_away_at_a_refresh_is_logged(runner, engine, registry):
    with RegistryFront(registry) as front:
        image = publish(front, "first")
        run_job(runner, f"- run: docker pull {image}")
    serve_refreshing(runner)
    wait_until(lambda: f"cannot refresh the image {image}: " in runner.log(), "the warning")


def test_an_idle_node_refreshes_the_recent_public_tags(runner, engine, front, private_registry):
    tags = {name: f"{name}-{os.urandom(3).hex()}:1" for name in ("moving", "old", "private")}
    moving, old = publish(front, "first", tags["moving"]), publish(front, "first", tags["old"])
    private = publish(private_registry, "first", tags["private"])
    login = {"username": private_registry.user, "password": private_registry.password}
    run_job(runner, f"- run: docker pull {moving}; docker pull {old}",
            keys="services: " + json.dumps({"one": {"image": private, "credentials": login}}))
    stored = records(runner)
    os.utime(stored[old], (0, stored[old].stat().st_mtime - 8 * 86400))
    last_use = stored[moving].stat().st_mtime_ns
    untouched = {name: stored[name].read_text() for name in (old, private)}
    publish(front, "second", tags["old"])
    publish(private_registry, "second", tags["private"])
    front.fetched.clear()
    serve_refreshing(runner)
    wait_for_rounds(front, moving)
    assert front.fetched == []

    publish(front, "second", tags["moving"])
    wait_until(lambda: f"the image {moving} is refreshed" in runner.log(), "the refresh")
    wait_for_rounds(front, moving)
    assert stored[moving].stat().st_mtime_ns == last_use
    assert {name: stored[name].read_text() for name in untouched} == untouched
    assert "cannot refresh" not in runner.log()
    assert runner.stop() == 0
    front.fetched.clear()
    assert run_job(runner, f"- run: {SHOW}", keys=f"container: {moving}").said == ["second"]
    assert front.fetched == []


@only_docker
def test_a_job_that_arrives_stops_the_refresh(node, engine, gitea, front, rendezvous):
    tag = f"moving-{os.urandom(3).hex()}:1"
    image = publish(front, "first", tag)
    run_job(node, f"- run: docker pull {image}")
    publish(front, "second", tag)
    front.fetched.clear()
    front.flowing.clear()
    node.register(gitea)
    serve_refreshing(node)
    wait_until(front.blobs, "the refresh to be under way")
    repository = gitea.repository(workflow_with(job=job_of([rendezvous.gate("job")], "cpu")))
    rendezvous.wait_for("job")
    wait_until(lambda: not list(node.state.glob("images/*/scratch/*/engine")), "its end")
    front.flowing.set()
    assert "is refreshed" not in node.log()
    rendezvous.open("job")
    assert repository.result("job") == "success"
    wait_until(lambda: "is refreshed" in node.log(), "the next refresh")
