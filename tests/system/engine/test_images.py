"""The node's one copy of each image, and what jobs must not get of each other's."""

import gzip
import io
import json
import os
import pathlib
import select
import shutil
import signal
import tarfile
import urllib.request

import pytest

from fixtures.engine import BUSYBOX, on_all_engines, on_engines
from fixtures.host import arrange_host, snapshot
from fixtures.images import Image, busybox, digest, glibc, layer
from fixtures.job import Journal, run_job, start_job, wait_for_line, workflow_of
from fixtures.neighbours import Run, job_of, small_ext4
from fixtures.registry import Registry
from fixtures.registry_front import RegistryFront
from fixtures.runner import WORKFLOW
from fixtures.support import PATIENCE, wait_until, write_files

only_docker = on_engines("docker26")
SHOW = '- run: echo "> $(cat /name)"'


def publish(registry, name, **files):
    return registry.push(f"{name}-{os.urandom(3).hex()}:1", busybox().plus({"name": name, **files}))


def stored(runner):
    """The images that `gc` lists."""
    items = runner("gc", "--dry-run", "--json").json["items"]
    return {item["path"] for item in items if item["kind"] == "image"}


@pytest.fixture
def front(registry):
    with RegistryFront(registry) as running:
        yield running


def owned_files(*owners):
    """A layer that leaves out the files' folder, as some tools do."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for owner in owners:
            entry = tarfile.TarInfo(f"of/{owner}")
            entry.uid = entry.gid = owner
            tar.addfile(entry)
    return packed.getvalue()


@on_all_engines
def test_a_shared_image_is_like_one_of_the_jobs_own(runner, engine, front):
    content = Image(*busybox().layers,
                    layer({"gone": "", "box/old": "", "big": os.urandom(8 << 20)}),
                    layer({".wh.gone": "", "box/.wh..wh..opq": "", "box/new": ""}),
                    owned_files(100_000, 1_000_660_000))
    image = front.push(f"whole-{engine.name}:1", content)
    run_job(runner, f"- run: docker pull {image}")
    layers = runner.state / "images" / engine.kind / "layers"
    before = snapshot(layers)
    front.fetched.clear()
    job = run_job(runner, f"""
        - run: |
            run() {{
              id=$(docker run -d "$@"); docker wait $id >&2; docker logs $id; docker rm $id >&2
            }}
            echo ">" $(docker images -q) none yet
            echo ">" $(run -u app {image} sh -c 'ls box gone; stat -c %u:%g of/*')
            echo ">" $(run {image} sh -c 'date | tee of/* >big && echo changed')
            printf 'FROM {image}\\nRUN touch box/built\\n' | docker build -t built -
            echo ">" $(run built ls box)
            docker save {image} | tar -x
            echo ">" $(find . -type f -size +8M | xargs sha256sum | cut -c-64)
            docker rmi built {image}
            docker image prune -af
            echo ">" $(run {image} ls box)
        """)
    assert job.said == ["none yet", "box: new 100000:100000 65534:65534", "changed", "built new",
                        digest(content.layers[1])[7:], "new"]
    # Not even the manifest, which counts against a registry's rate limit.
    assert front.fetched == []
    assert snapshot(layers) == before
    assert engine.leftovers() == []


def test_jobs_share_one_pull_and_one_copy(runner, engine, front, rendezvous):
    runner.configure(node={"cpu_jobs": 3})
    image = publish(front, "wanted", big=os.urandom(16 << 20))
    front.flowing.clear()
    script = f"docker run --rm {image} cmp big big; {rendezvous.gate('ran')}"
    run = Run(runner, {name: job_of(script) for name in "abc"})
    wait_until(lambda: run.log.count("Waiting for another job") == 2, "two jobs to wait")
    front.flowing.set()
    rendezvous.wait_for("ran", 3)
    copies = [path for folder, _, names in os.walk(runner.state)
              for path in names if path == "big" and "/merged" not in folder]
    rendezvous.open("ran")
    assert set(run.verdicts().values()) == {"success"}
    assert len(copies) == 1
    assert len(front.blobs()) == 3

    # Of another image on the same base, only the rest is fetched: a layer and the configuration.
    front.fetched.clear()
    assert run_job(runner, SHOW, keys=f"container: {publish(front, 'next')}").said == ["next"]
    assert len(front.blobs()) == 2


def push_for_platforms(registry, name, *architectures):
    """Gives the digest of the list. Each has some layers twice, as real images do."""
    kind = "application/vnd.docker.distribution.manifest."
    filling = [layer({f"file-{n % 4}": ""}) for n in range(6)]
    entries = []
    for each in architectures:
        content = Image(*busybox().layers, *filling).plus({"name": each})
        content.description = json.dumps(
            {**json.loads(content.description), "architecture": each}).encode()
        registry.push(f"{name}:{each}", content)
        asked = urllib.request.Request(f"http://{registry.host}/v2/{name}/manifests/{each}",
                                       headers={"Accept": kind + "v2+json"})
        manifest = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asked).read()
        entries.append({"mediaType": kind + "v2+json", "size": len(manifest),
                        "digest": digest(manifest),
                        "platform": {"os": "linux", "architecture": each}})
    listed = json.dumps({"schemaVersion": 2, "mediaType": kind + "list.v2+json",
                         "manifests": entries}).encode()
    registry.request("PUT", f"/v2/{name}/manifests/latest", listed, kind + "list.v2+json")
    return digest(listed)


def test_a_name_is_kept_for_each_platform(runner, engine, registry, front):
    own = json.loads(busybox().description)["architecture"]
    pinned = push_for_platforms(registry, f"both-{engine.name}", own, "riscv64")
    image = f"{front.host}/both-{engine.name}"
    steps = f"""
        - run: |
            docker pull --platform linux/riscv64 {image}
            echo ">" $(docker inspect -f '{{{{.Architecture}}}}' {image})
            docker pull {image}
            for name in {image} {image}@{pinned}; do
              echo ">" $(docker run --rm $name cat /name)
            done
        """
    assert run_job(runner, steps).said == ["riscv64", own, own]
    front.fetched.clear()
    assert run_job(runner, steps).said == ["riscv64", own, own]
    assert front.fetched == []


@only_docker
def test_a_job_cannot_change_what_a_name_means_to_others(runner, engine, registry):
    runner.configure(containers={"pull": "missing"})
    shared = publish(registry, "shared")
    job = run_job(runner, f"""
        - run: |
            docker run --name made {shared} sh -c 'echo mine >/name'
            docker commit made x; docker tag x {shared}; docker tag x $BB
            echo ">" $(docker run --rm {shared} cat /name; docker run --rm $BB cat /name)
        """)
    assert job.said == ["mine mine"]
    job = run_job(runner, f"""
        - run: |
            docker inspect x || echo "> no x"
            docker run --rm $BB cat /name || echo "> untouched"
            echo "> $(docker run --rm --pull never {shared} cat /name)"
        """)
    assert job.said == ["no x", "untouched", "shared"]


@only_docker
def test_what_a_pull_request_pulls_from_the_nodes_loopback_is_not_offered(runner, engine, registry):
    runner.configure(containers={"pull": "missing"})
    image = publish(registry, "local")
    look = f'- run: docker inspect {image} >/dev/null && echo "> there" || echo "> absent"'
    run_job(runner, f"- run: docker pull {image}", "--event", "pull_request")
    assert run_job(runner, f"{look}\n- run: docker pull {image}").said == ["absent"]
    assert run_job(runner, look).said == ["there"]


def test_a_private_image_is_not_served_without_credentials(runner, engine, private_registry,
                                                           scratch):
    runner.configure(containers={"pull": "missing"})
    content = busybox().plus({"name": "secret"})
    image = private_registry.push(f"secret-{engine.name}:1", content)
    keys = f"""
        container:
          image: {image}
          credentials: {{username: {private_registry.user}, password: {private_registry.password}}}
        """
    assert run_job(runner, SHOW, keys=keys).said == ["secret"]
    (record,) = runner.state.glob("images/*/records/*")
    pinned = json.loads(record.read_text())["image"]["digests"][0]
    names = [image, content.id, f"{image[:-2]}@{pinned}"]

    # Another registry has the manifest, but not the layer.
    with Registry(scratch) as other:
        names.append(other.push("claim:1", content))
        blob = digest(gzip.compress(content.layers[-1], 1, mtime=0))
        shutil.rmtree(next(scratch.rglob(f"sha256/{blob[7:9]}/{blob[7:]}")))
        job = run_job(runner, f"""
            - run: |
                for name in {" ".join(names)}; do
                  docker run --rm $name true || echo "> not $name"
                done
                echo "FROM {image}" | docker build - || echo "> no"
            """)
    assert job.said == [f"not {name}" for name in names] + ["no"]


@only_docker
def test_credentials_do_not_make_a_public_image_private(runner, engine, registry):
    image = publish(registry, "open")
    container = {"image": image, "credentials": {"username": "me", "password": "needless"}}
    run_job(runner, SHOW, keys=f"container: {json.dumps(container)}")
    runner.configure(containers={"pull": "never"})
    assert run_job(runner, SHOW, keys=f"container: {image}").said == ["open"]


@on_engines("docker", "docker26")
def test_a_docker_that_cannot_restart_gets_a_copy_and_the_next_job_shares(runner, engine, registry):
    local = publish(registry, "local")
    with Registry(runner.folder) as relayed:
        runner.configure(pool_defaults={"host_ports": [relayed.port]})
        near = publish(relayed, "near")
        folder = runner.repository({WORKFLOW: workflow_of(f"""
            - run: |
                docker run -di $BB cat
                for name in {local} {near}; do echo ">" $(docker run --rm $name cat /name); done
            """)})
        runner("run", WORKFLOW, cwd=folder)
        first = Journal(runner)
        runner("run", WORKFLOW, cwd=folder)
        second = Journal(runner)
    assert first.said == second.said == ["local", "near"]
    assert first.text.count("gets a copy of its own") == 2
    assert "gets a copy of its own" not in second.text
    assert "Pull complete" not in second.text


def test_a_registry_of_the_jobs_own_stays_out_of_the_store(runner, engine):
    settings = {"version": "0.1", "http": {"addr": ":5000"}, "storage": {"inmemory": {}}}
    server = engine.load("localhost/registry:1", glibc("docker-registry").plus(
        {"settings": json.dumps(settings)}, Cmd=["docker-registry", "serve", "/settings"]))
    job = run_job(runner, """
        - run: |
            curl -sS --retry 60 --retry-all-errors --retry-delay 1 localhost:5000/v2/
            docker run --name made $BB sh -c 'echo mine >/name'
            docker commit made localhost:5000/mine; docker rm made
            docker push localhost:5000/mine; docker rmi localhost:5000/mine
            echo ">" $(docker run --rm localhost:5000/mine cat /name)
        """, keys=f"services: {{registry: {{image: '{server}', ports: ['5000:5000']}}}}")
    assert job.said == ["mine"]
    assert stored(runner) == {server, BUSYBOX}


@only_docker
def test_container_images_limits_what_a_job_gets_from_the_node(runner, engine, registry):
    listed, other = publish(registry, "listed"), publish(registry, "other")
    runner.configure(pool_defaults={"container_images": [f"{registry.host}/listed-*"]})
    job = run_job(runner, f"""
        - run: |
            eval "$REFUSED"
            docker pull {listed}; docker tag {listed} own; refused docker run --rm own true
            refused docker pull {other}
            refused docker run --rm $BB true
        """)
    assert job.said[0] == "allowed"
    assert ["container_images" in said for said in job.said[1:]] == [True, True]
    assert stored(runner) == {listed}


@only_docker
def test_the_least_recently_used_image_goes_unless_in_use(runner, engine, registry, rendezvous):
    held, old, used, new = (publish(registry, name, big=os.urandom(4 << 20))
                            for name in ("held", "old", "used", "new"))
    runner.configure(node={"image_budget": "16Mi", "cpu_jobs": 2})
    holder = start_job(runner, f"- run: docker pull {held}; {rendezvous.gate('has')}; "
                               f"docker run --rm {held} cmp big big")
    rendezvous.wait_for("has")
    run_job(runner, f"- run: docker pull {used}; docker pull {old}; docker pull {used}")
    run_job(runner, f"- run: docker pull {new}")
    assert stored(runner) == {held, used, new}

    runner.configure(node={"image_budget": "1k"})
    report = runner("gc", "--json").json
    images = sum(item["kept_bytes"] for item in report["items"] if item["kind"] == "image")
    assert (report["kept_image_bytes"], report["image_budget_bytes"]) == (images, 1000)
    assert report["kept_bytes"] == sum(item["kept_bytes"] for item in report["items"]) - images
    assert held in stored(runner) and used not in stored(runner)
    rendezvous.open("has")
    assert holder.wait(PATIENCE) == 0
    runner("gc")
    assert [path for path in (runner.state / "images").rglob("*/*/*") if path.name[0] != "."] == []


@only_docker
def test_what_a_name_has_moved_away_from_goes(runner, engine, registry):
    for edition in ("first", "second"):
        image = registry.push("moving:1", busybox().plus({edition: ""}))
        run_job(runner, f"- run: docker pull {image}")
    assert [path.name for path in runner.state.glob("images/*/layers/*/diff/[fs]*")] == ["second"]


def processes_in(scratch):
    """Descriptors of the engine that works in this folder of the store."""
    def variables(process):
        try:
            return (process / "environ").read_bytes()
        except OSError:
            return b""

    return [os.pidfd_open(int(each.name)) for each in pathlib.Path("/proc").glob("[0-9]*")
            if f"/scratch/{scratch.name}/engine/tmp".encode() in variables(each)]


@pytest.mark.parametrize("victim", ["engine", "job"])
def test_a_pull_that_is_killed_leaves_the_store_whole(runner, engine, front, victim):
    image = publish(front, "killed")
    front.flowing.clear()
    job = start_job(runner, f'- run: eval "$REFUSED"; refused docker pull -q {image}')
    wait_until(front.blobs, "the pull to be under way")
    (scratch,) = runner.state.glob("images/*/scratch/*/engine")
    engines = processes_in(scratch.parent)
    assert engines
    if victim == "engine":
        for process in engines:
            signal.pidfd_send_signal(process, signal.SIGKILL)
        wait_for_line(runner, "> ")
        assert "the node's pull was interrupted" in Journal(runner).said[0]
    else:
        job.send_signal(signal.SIGINT)
    job.wait(PATIENCE)
    for process in engines:
        assert select.select([process], [], [], PATIENCE)[0], "the pull goes on"
        os.close(process)
    assert stored(runner) == set()
    front.flowing.set()
    assert run_job(runner, SHOW, keys=f"container: {image}").said == ["killed"]
    runner("gc")
    assert not scratch.parent.exists()


def test_an_image_that_does_not_fit_leaves_the_disk_free(runner, engine, registry):
    small = publish(registry, "small")
    huge = registry.push("huge:1", busybox().plus({"zeros": bytes(60 << 20)}))
    with small_ext4(runner.state, 1000, 20_000), open(runner.state / "filler", "w") as filler:
        run_job(runner, SHOW, keys=f"container: {small}")
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(runner.state).free - (170 << 20))
        job = run_job(runner, SHOW, keys=f"container: {huge}", status=1)
        (error,) = job.annotations("error")
        assert "No space left on device" in error and "node.image_budget" in error
        assert job.ending["verdict"]["kind"] == "disk_full"
        assert stored(runner) == {small}
        assert shutil.disk_usage(runner.state).free > 160 << 20
        assert run_job(runner, SHOW, keys=f"container: {small}").said == ["small"]


@only_docker
def test_a_newer_record_of_an_image_is_refused_untouched(runner, engine, registry):
    pull = f'- run: eval "$REFUSED"; refused docker pull {publish(registry, "newer")}'
    assert run_job(runner, pull).said == ["allowed"]
    (record,) = runner.state.glob("images/*/records/*")
    newer = record.read_text().replace('"format":1', '"format":2')
    record.write_text(newer)
    assert "from a newer gpu-runner" in run_job(runner, pull).said[0]
    assert record.read_text() == newer


def test_what_release_0_1_pulled_is_not_the_operators(runner, engine, registry):
    def left_by_old_release(name, hidden):
        content = busybox().plus({"name": f"old {name}"})
        image = engine.load(publish(registry, name), content)
        entry = runner.state / "images/0123456789abcdef" / f"{digest(image.encode())[7:]}.json"
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(json.dumps({"format": 1, "name": image, "hidden": hidden, "lender": None,
                                     "sizes": {f"sha256:{content.id}": 1}}))
        return image

    runner("gc")
    public, private = left_by_old_release("public", False), left_by_old_release("private", True)
    runner.configure(containers={"pull": "never"})
    job = run_job(runner, f"""
        - run: |
            for name in {public} {private}; do
              echo ">" $(docker run --rm --pull never $name cat /name || echo absent)
            done
        """)
    assert job.said == ["old public", "absent"]
    runner.configure(containers={"pull": "always"})
    assert run_job(runner, SHOW, keys=f"container: {public}").said == ["public"]


@only_docker
def test_an_engine_that_fails_the_trial_pulls_for_itself(runner, engine, registry, scratch):
    assert images_finding(runner)["result"] == "ok"
    # It keeps its files elsewhere than the runner expects, as a later version might.
    write_files(scratch, {"dockerd": """#!/bin/sh
        sed -i 's|/data"|/data/moved"|' "$2"; exec /usr/sbin/dockerd "$@" """})
    (scratch / "dockerd").chmod(0o755)
    arrange_host(runner, f"""
        mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin
        cp {scratch}/dockerd /usr/local/sbin
        """)
    runner.env["PATH"] = "/usr/local/sbin:" + runner.env["PATH"]
    runner.configure(pool_defaults={"host_ports": [registry.port]})
    job = run_job(runner, SHOW, keys=f"""
        container: {publish(registry, "own")}
        services: {{operators: {{image: "{BUSYBOX}", options: -t}}}}
        """)
    assert job.said == ["own"]
    (warning,) = job.annotations("warning")
    assert "each job fetches its own images" in warning and "docs/images.md" in warning
    assert stored(runner) == set()
    assert images_finding(runner) == {"topic": "images", "result": "warning", "detail": warning}
    runner.serve()
    assert warning in runner.log()


def images_finding(runner):
    findings = runner("doctor", "--json", status=None).json["findings"]
    return next(each for each in findings if each["topic"] == "images")
