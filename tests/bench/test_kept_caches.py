"""What the kept caches save a job, and what it costs to give them to it and take them back."""

import functools
import os
import subprocess

import pytest

from fixtures.kept_project import Project
from fixtures.kept_tools import FROM_HUB, ClientProject, client_variables, clients_folder
from fixtures.meters import MIB
from fixtures.package_site import PackageSite

JOBS = 8
FILES_IN_A_WHEEL = 256
# The time for a gigabyte of new files varies by more than the target allows.
ROUNDS = 15


@pytest.fixture(autouse=True)
def room_for_all(root, runner):
    runner.configure(node={"cpu_jobs": JOBS})


def timed(bench, work):
    def measure():
        os.sync()
        return bench.seconds(work)

    return measure


def timed_run(bench, project, script):
    workflow = project.workflow(script)
    return timed(bench, lambda: project.runner("run", workflow, cwd=project.folder))


def test_a_second_job_is_as_fast_as_with_a_persistent_home(bench, runner):
    """Eight wheels of 128 MiB in 256 files each, and a model of eight files of 256 MiB. Eight jobs
    at once fetch two neighbouring eighths each, so two jobs add every entry. Then, in turn: the
    whole `run` of a job that installs and reads everything, and the same script in bare bash
    with a home that stays. Both install into a new folder, and both remove it."""
    every = range(JOBS)

    def script(installer, parts):
        return (f"{installer} install -q --target here {' '.join(f'part{n}' for n in parts)}\n"
                f"cat $({FROM_HUB} org/model {' '.join(f'{n}.safetensors' for n in parts)})"
                " >/dev/null\nrm -r here\n")

    with PackageSite() as site:
        for part in every:
            site.wheel(f"part{part}", "1.0", {
                f"part{part}/{number}.so": os.urandom(128 * MIB // FILES_IN_A_WHEEL)
                for number in range(FILES_IN_A_WHEEL)})
        site.model("org/model", {f"{part}.safetensors": os.urandom(256 * MIB) for part in every})
        project = ClientProject(runner, site)
        home = runner.folder / "persistent"
        home.mkdir()

        def bare(text, **variables):
            subprocess.run(["bash", "-ec", text], cwd=home, check=True, env={
                "HOME": str(home), "PATH": f"{clients_folder()}/bin:/usr/bin:/bin",
                "PIP_ROOT_USER_ACTION": "ignore", **client_variables(site.url), **variables})

        def timed_bare(text, **variables):
            return timed(bench, functools.partial(bare, text, **variables))

        for installer in ("pip", "uv pip"):
            project.all_at_once([script(installer, [part, (part + 1) % JOBS]) for part in every])
            bare(script(installer, every))
        site.take_count()

        # With --target, pip installs in /tmp and moves the files. Otherwise it unpacks in place.
        for option in ("--target", "--prefix"):
            text = script("pip", every).replace("--target", option)
            ours, theirs = bench.alternate(timed_run(bench, project, text), timed_bare(text),
                                           rounds=ROUNDS)
            bench.hold(f"1 GiB of wheels by pip {option} and a model of 2 GiB, against a "
                       "persistent home", ours / theirs, f"{ours:.2f} s and {theirs:.2f} s",
                       at_most=1.2)

        text = script("uv pip", every)
        ours, copied, linked = bench.alternate(
            timed_run(bench, project, text), timed_bare(text, UV_LINK_MODE="copy"),
            timed_bare(text, UV_LINK_MODE="hardlink"), rounds=ROUNDS)
        bench.hold("the same by uv, against a persistent home from which it copies", ours / copied,
                   f"{ours:.2f} s and {copied:.2f} s; with hard links {linked:.2f} s", at_most=1.2)
        bench.hold("payload bytes that those jobs fetched", site.take_count(), at_most=0)


def adding(count):
    """A script that adds this many new packages to npm's cache, where each is an entry."""
    return f"""/usr/bin/python3 -c '
import gzip, hashlib, os
for _ in range({count}):
    content = gzip.compress(os.urandom(16), 0)
    name = hashlib.sha512(content).hexdigest()
    folder = os.path.expanduser(f"~/.npm/_cacache/content-v2/sha512/{{name[:2]}}/{{name[2:4]}}")
    os.makedirs(folder, exist_ok=True)
    with open(f"{{folder}}/{{name[4:]}}", "wb") as file:
        file.write(content)
'"""


@pytest.mark.parametrize("files", [20_000, 200_000])
def test_giving_and_taking_back_does_not_grow_with_the_caches(bench, runner, make_runner, files):
    """Eight jobs at once fill the cache. Then, in turn: the whole `run` of a job that adds ten
    entries to it, and that of the same job on a node that keeps nothing."""
    project, without = Project(runner), Project(make_runner())
    without.runner.configure(cache={"keep": False})
    project.all_at_once([adding(files // JOBS)] * JOBS)
    count = "echo '>' $(find ~/.npm -type f | wc -l)"
    assert project(count) == [str(files)]

    rounds = 9
    ours, floor = bench.alternate(
        timed_run(bench, project, adding(10)), timed_run(bench, without, adding(10)),
        rounds=rounds)
    assert project(count) == [str(files + 10 * rounds)]
    bench.hold(f"seconds to give and take back caches of {files:,} files", ours - floor,
               f"{ours:.3f} s and {floor:.3f} s", at_most=0.2)
