"""The caches that a node keeps in a job's home: who sees what, what is whole, and what goes."""

import json
import os
import random
import signal
import subprocess
import time

import pytest

from fixtures.browser import Browser
from fixtures.host import become_nobody, need_owner_mapping
from fixtures.job import Journal
from fixtures.kept_project import (BLOBS, FOLDER, PULL, Project, absent, blob_of, fetch,
                                   listed, stored_files)
from fixtures.support import PATIENCE, wait_until
from fixtures.trust import from_fork, payload
from fixtures.web import Web

MIB = 1 << 20
SECRET = {"keys": "env: {HF_TOKEN: '${{ secrets.KEY }}'}"}
WITH_KEY = ("--secret", "KEY=hush-hush")


@pytest.fixture
def project(root, runner, scratch):
    need_owner_mapping(scratch)
    runner.configure(cache={"folders": [FOLDER]})
    return Project(runner)


def next_second():
    """Uses are kept to the second."""
    start = int(time.time())
    wait_until(lambda: time.time() > start + 1.05)


def test_a_job_finds_only_the_entries_of_earlier_ones(runner, project):
    project(fetch("model") + f"echo hf_x >~/.cache/huggingface/token; echo x >{BLOBS}/a.incomplete")
    assert project.caches == {"huggingface": {"hits": 0, "added": 1, "added_bytes": 4096}}
    said = project(fetch("model") + "find ~/.cache -type f -printf '> %u %m %f\\n'")
    assert said == ["has model", "runner 644 " + blob_of("model", 1000).split("/")[-1]]
    assert "Cache huggingface: 1 hit, 0 added" in Journal(runner).closing_lines
    assert Project(runner)(fetch("model")) == ["fetched model"], "it is another repository"


def test_a_job_may_do_anything_to_its_own_view(runner, project):
    size = 8 * MIB
    project(fetch("big", size) + fetch("small") + f"mkdir {FOLDER}; echo one >{FOLDER}/file")
    before = stored_files(runner)
    assert project(f"""
        chmod -R 777 ~/.cache; touch {BLOBS}/*
        echo spoilt >{blob_of("small", 1000)}
        cd; python3 -c 'import os; os.rename(".cache/huggingface", ".cache/hf")'
        echo ">" $(cat {FOLDER}/file)
        """) == ["one"]
    project("rm -rf ~/.cache; test ! -e ~/.cache")
    assert stored_files(runner) == before
    shown = project(f"echo '>' $(cat {FOLDER}/*) $(head -1 {blob_of('small', 1000)})")
    assert shown == ["one small"]


def test_a_model_is_never_copied(runner, project, rendezvous):
    blob = blob_of("big", 8 * MIB)
    (inode,) = project(fetch("big", 8 * MIB) + f"stat -c '> %i' {blob}")[1:]
    job = project.start(f"chmod -R a+rwx ~/.cache; touch -c {blob}; {rendezvous.gate('changed')}")
    rendezvous.wait_for("changed")
    written = [file.stat().st_blocks * 512 for file in runner.state.glob("jobs/*/tree/home/**/*")]
    rendezvous.open("changed")
    assert job.wait(PATIENCE) == 0 and 0 < sum(written) < MIB
    project(fetch("other"))
    assert {int(inode)} < set(stored_files(runner))


def test_eight_jobs_fill_one_cache_at_once(runner, project, rendezvous):
    runner.configure(node={"cpu_jobs": 8})
    project(fetch("first"))
    everybody = rendezvous.barrier("written", 8)
    project.all_at_once([
        fetch("same") + fetch(f"own{n}") +
        f"mkdir -p {FOLDER}/kernels; touch {FOLDER}/kernels/{n}; "
        f"{everybody}; test $(ls {BLOBS} | wc -l) = 3" for n in range(8)])
    said = project(f"echo '>' $(ls {BLOBS} | wc -l) $(ls {FOLDER}/kernels)")
    assert said == ["10 0 1 2 3 4 5 6 7"]
    assert len(stored_files(runner)) == 18 and len(list(runner.state.glob("kept/*/*/*/files"))) == 1


def test_a_running_job_keeps_its_view(runner, project, rendezvous):
    project(fetch("old"))
    job = project.start(f"{rendezvous.gate('running')}\n" + fetch("old") + fetch("new"),
                        stdout=subprocess.PIPE)
    rendezvous.wait_for("running")
    project(fetch("new"))
    runner("gc", "--empty", "huggingface")
    assert project(f"{absent(BLOBS)}") == []
    rendezvous.open("running")
    log = job.communicate(timeout=PATIENCE)[0]
    assert "> has old\n" in log and "> fetched new\n" in log
    assert [file.name for file in stored_files(runner).values()] == [blob_of("new", 1000)[-64:]]


def test_each_level_reads_the_branchs_and_writes_its_own(runner, project):
    everything = "".join(map(fetch, ["public", "gated", "pull", "fork"]))

    def found(*arguments, **options):
        said = project(everything + f"rm -r {BLOBS}", *arguments, **options)
        return [line[4:] for line in said if line.startswith("has ")]

    project(fetch("public"))
    project(fetch("gated"), *WITH_KEY, **SECRET)
    project(fetch("pull"), *PULL)
    project(fetch("fork"), *from_fork(runner))
    assert found() == ["public"]
    assert found(*WITH_KEY, **SECRET) == ["public", "gated"]
    assert found(*PULL) == ["public", "gated", "pull"]
    assert found(*from_fork(runner)) == ["public", "fork"]
    assert found(*PULL, *payload(runner, {"number": 99})) == ["public", "gated"]


def test_what_a_pools_login_fetched_stays_with_that_login(runner, project):
    runner.configure(pool=[{"name": "cpu", "env": {"MAX_JOBS": "4"}},
                           {"name": "a", "env": {"HF_TOKEN": "hf_hush"}},
                           {"name": "b", "env": {"HF_TOKEN": "hf_hush"}}])
    project(fetch("public"))
    assert project(fetch("public") + fetch("gated"), label="a") == ["has public", "fetched gated"]
    assert project(fetch("gated"), label="b") == ["has gated"]
    assert project(fetch("gated"), *from_fork(runner)) == ["fetched gated"]


def test_a_model_that_the_branch_has_is_stored_once(runner, project):
    project(fetch("model") + fetch("own"), *PULL)
    project(fetch("model"))
    runner("gc")
    assert len(stored_files(runner)) == 2
    assert project(fetch("model") + fetch("own"), *PULL) == ["has model", "has own"]


def test_garbage_is_not_kept(runner, project):
    good, wrong, link, pipe, folder = (blob_of(word, 1000) for word in "abcde")
    project(fetch("a") + f"""
        echo garbage >{wrong}; ln -s /etc/shadow {link}; mkfifo {pipe}; mkdir {folder}
        chmod 0 {good}; ln -s /etc ~/.nv; mkdir {FOLDER}; mkfifo {FOLDER}/pipe""")
    assert [file.name for file in stored_files(runner).values()] == [good[-64:]]
    assert project(fetch("a")) == ["has a"]


def test_a_folder_keeps_odd_names_links_and_modes(project):
    show = (f"cd {FOLDER}; find . ! -type d -printf '%p %m %l %s %T@\\0' | sort -z | md5sum | "
            "sed 's/^/> /'")
    made = project(f"""mkdir -p {FOLDER}/a/b; cd {FOLDER}; mkdir a/none
        touch a/empty "$(printf 'x\\n\\377')" '*'
        echo run >a/b/tool; chmod 750 a/b/tool; ln -s b/tool a/link; touch -hd @1000 a/link
        {show}""")
    project(f"touch {FOLDER}/gone")
    assert project(f"rm {FOLDER}/gone; test -d {FOLDER}/a/none; {show}") == made


@pytest.mark.parametrize("change, arguments, left", [
    ("echo 2 >a/one; touch a/new; chmod -R 777 .", (), "a/new a/one a/sub/two b/one"),
    ("rm a/one; touch a/new", (), "b/one"),
    ("rm -r a; mkdir a; touch a/new", (), "b/one"),
    ("rm -r a/sub; mkdir a/sub; touch a/sub/new", (), "b/one"),
    ("rm -r a/sub; touch a/sub", (), "b/one"),
    ("touch a/new; mv a c", (), "b/one"),
    ("mv a/one b/moved", (), ""),
    (f"cd; rm -r .cache; mkdir -p {FOLDER}/{{a,c}}; touch {FOLDER}/{{a,c}}/new", (), "b/one c/new"),
    ("mkdir a; touch a/new", ("--var", "ACTIONS_STEP_DEBUG=true"), "b/one"),
    ("rm a/one; touch a/new", PULL, "a/one a/sub/two b/one"),
])
def test_a_folders_entry_is_as_some_job_left_it_or_gone(project, change, arguments, left):
    enter = f"mkdir -p {FOLDER}; cd {FOLDER}; "
    project(enter + "mkdir -p a/sub b; echo 1 | tee a/one a/sub/two b/one")
    project(enter + change, *arguments)
    said = project(enter + "echo '> ' $(find -type f -printf '%P\\n' | sort)",
                   *(PULL if arguments == PULL else ()))
    assert said[0].strip() == left


def test_no_files_are_added_to_an_entry_that_has_gone(runner, project, rendezvous):
    project(f"mkdir -p {FOLDER}/a; touch {FOLDER}/a/one")
    job = project.start(f"touch {FOLDER}/a/two; {rendezvous.gate('running')}")
    rendezvous.wait_for("running")
    runner("gc", "--empty", FOLDER)
    rendezvous.open("running")
    assert job.wait(PATIENCE) == 0 and not stored_files(runner)


@pytest.mark.parametrize("place", [FOLDER, "/volume"])
def test_a_pull_requests_additions_go_with_the_entry_that_they_add_to(runner, project, place):
    runner.configure(pool_defaults={"volumes": ["v"]},
                     volume=[{"name": "v", "path": "/volume", "writable": True}])
    enter = f"mkdir -p {place}; cd {place}; "
    show = enter + "echo '> ' $(find -type f -printf '%P\\n' | sort)"
    project(enter + "mkdir a b; touch a/source b/source")
    project(enter + "mkdir c; touch a/built b/built c/own", *PULL)
    assert project(show, *PULL)[0].split() == [
        "a/built", "a/source", "b/built", "b/source", "c/own"]
    project(enter + "rm -r a")
    project(enter + "mkdir a; touch a/newer")
    assert "a/built" not in project(show, *PULL)[0]
    assert project(show, *PULL)[0].split() == ["a/newer", "b/built", "b/source", "c/own"]


def test_an_addition_deep_in_a_volume_goes_with_its_folder(runner, project):
    runner.configure(pool_defaults={"volumes": ["v"]},
                     volume=[{"name": "v", "path": "/volume", "writable": True}])
    project("mkdir -p /volume/hub/model; touch /volume/hub/model/weights")
    project("touch /volume/hub/model/more", *PULL)
    project("rm -r /volume/hub/model")
    project(absent("/volume/hub/model"), *PULL)


@pytest.mark.parametrize("step, is_kept", [
    ({"run": "kill -9 $$", "continue-on-error": True}, False),
    ({"run": f"exec 3>>{FOLDER}/k/so; sleep 100 >/dev/null 2>&1 &"}, False),
    ({"run": f"exec 3<{FOLDER}/k/so 4>~/log; sleep 100 >/dev/null 2>&1 &"}, True),
], ids=["killed step", "writer", "other process"])
def test_a_success_with_unfinished_work_leaves_no_half_entry(runner, project, step, is_kept):
    name = project.workflow(f"mkdir -p {FOLDER}/k; echo half >{FOLDER}/k/so")
    with open(project.folder / name, "a") as file:
        file.write(f"\n    - {json.dumps(step)}\n")
    runner("run", "--dirty", name, cwd=project.folder)
    assert ("is not kept, since a step failed" in Journal(runner).text) != is_kept
    assert bool(stored_files(runner)) == is_kept


def test_a_folder_that_the_operator_takes_back_reaches_no_job(runner, project):
    project(fetch("model") + f"mkdir {FOLDER}; echo login >{FOLDER}/token")
    runner.configure(cache={"folders": []})
    project(f"{absent(FOLDER)}", *PULL)
    assert project(fetch("model") + f"{absent(FOLDER)}") == ["has model"]


@pytest.mark.parametrize("script", [
    'if [ ! -d "$HOME/.cache/huggingface/hub/models--org--name" ]; then echo "> fresh"; fi',
    "[[ -e ~/.cache/huggingface/ ]] || echo '> fresh'",
    "if [ -d ~/.cache/huggingface ]; then :; else echo '> fresh'; fi",
    "test -d ~/.cache/huggingface && exit 1\necho '> fresh'",
    'D=$HOME/.cache; if [ ! -d "${D}/huggingface" ]; then mkdir -p $D; echo "> fresh"; fi',
    "[ -d ~/.cache/huggingface ] || { mkdir -p ~/.cache/huggingface; echo '> fresh'; }",
    "mkdir -p a/fresh; cp -r a ~/.cache/huggingface; echo '>' $(ls ~/.cache/huggingface)",
    "mkdir -p a/fresh; mv a ~/.cache/huggingface; echo '>' $(ls ~/.cache/huggingface)",
    "cd; mkdir .cache/huggingface; echo '> fresh' ${{ matrix.none }}",
    "mkdir -p ~/.cache; ln -s /tmp ~/.cache/huggingface 2>/dev/null || true\n"
    "test -L ~/.cache/huggingface && echo '> fresh'",
    'export H="${H:-$HOME/.cache/huggingface}"; if [ ! -d "$H" ]; then echo "> fresh"; fi',
    "mkdir -p ~/.cache; mkdir ~/.cache/{pip,huggingface}; echo '> fresh'",
    "for each in pip huggingface; do mkdir ~/.cache/$each; done; echo '> fresh'",
    "mkdir ~/.conda; echo '> fresh'",
    "mkdir ~/.cache/huggingface; echo '> fresh'",
    "ln -sf /tmp ${HOME}/.cache/huggingface\ntest -L ~/.cache/huggingface && echo '> fresh'"])
def test_a_script_that_expects_a_folder_to_be_missing_finds_none(runner, project, script):
    project(fetch("model") + f"mkdir -p {FOLDER}/built")
    assert project(f"{script}; test -d {FOLDER}/built || exit 1") == ["fresh"]
    assert "as a step expects it to be missing" in Journal(runner).text


@pytest.mark.parametrize("script", [
    f"[ -d {BLOBS} ] || mkdir -p {BLOBS}", f"if [ ! -d {BLOBS} ]; then mkdir -p {BLOBS}; fi",
    f"mkdir -p {BLOBS} a; touch a/x; cp -r a/. {BLOBS}; test -d {BLOBS}",
    "if [ -d ~/.cache/huggingface ]; then du -sh ~/.cache; fi",
    "mkdir -p ~/.cache/huggingface/x a; cp -r a ~/.cache/huggingface/",
    "mkdir ~/.cache/huggingface || true", "(cd ~ && ls); mkdir .cache .cache/huggingface",
    "mkdir .cache .cache/huggingface # mkdir ~/.cache/huggingface"])
def test_a_script_that_does_not_mind_a_folder_keeps_the_cache(runner, project, script):
    project(fetch("model"))
    assert project(f"{script}\n" + fetch("model") + "false", status=1) == ["has model"]
    assert "A re-run with debug logging starts without them." in Journal(runner).text


def test_a_steps_last_test_and_an_earlier_steps_variable_count(runner, project):
    project(fetch("model"))
    name = project.workflow('echo "HUB=$HOME/.cache/huggingface" >>$GITHUB_ENV')
    with open(project.folder / name, "a") as file:
        file.write('\n    - run: test ! -d "$HUB" && mkdir -p "$HUB"\n')
    log = runner("run", "--dirty", name, cwd=project.folder).out
    assert "expects it to be missing: test ! -d $HUB" in log


def test_no_text_of_a_step_breaks_the_search_for_such_folders(runner, project):
    pieces = ["$", "${", "${H:-", "{", "}", ",", "(", ")", "~", "/", ".x", " ", " ", "\n", ";",
              "&&", "||", "'", '"', "H=", "$H", "cd ", "for H in ", "mkdir ", "cp -r ", "if [ -d ",
              "then ", "fi", "echo ", ">>$GITHUB_ENV", "<<", "2>", "\\"]
    choose = random.Random(1).choices
    scripts = ["".join(choose(pieces, k=30)) for _ in range(1000)]
    name = project.workflow("true")
    with open(project.folder / name, "a") as file:
        for script in scripts:
            file.write(f"\n    - {json.dumps({'if': 'false', 'run': script.replace('{{', '{ ')})}")
    assert runner("run", "--json", "--dirty", name, cwd=project.folder).job("main")[
        "result"] == "success"


def test_a_first_job_may_make_the_folder_of_conda(project):
    assert project("ln -s /tmp ~/.conda; echo '>' $(readlink ~/.conda)") == ["/tmp"]


@pytest.mark.parametrize("end, kept", [("exit 1", ["has model"]), ("cancel", ["has model"]),
                                       ("kill -KILL $PPID", ["fetched model"])])
def test_a_job_that_does_not_succeed_leaves_only_whole_entries(runner, project, rendezvous, end,
                                                               kept):
    runner.configure(job={"stop_grace": "100ms"})
    last = rendezvous.gate("writing") if end == "cancel" else end
    job = project.start(fetch("model") + f"mkdir {FOLDER}; echo half >{FOLDER}/file; {last}")
    if end == "cancel":
        rendezvous.wait_for("writing")
        job.send_signal(signal.SIGINT)
    assert job.wait(PATIENCE) != 0
    assert project(f"{absent(FOLDER)}\n" + fetch("model")) == kept


def test_debug_logging_starts_cold_and_drops_what_was_bad(runner, project):
    write = f"mkdir -p {FOLDER}; test -e {FOLDER}/file || echo {{}} >{FOLDER}/file; "
    read = f"echo '>' $(cat {FOLDER}/file)"
    project(write.format("bad"))
    assert project(write.format("good") + read, "--var", "ACTIONS_STEP_DEBUG=true") == ["good"]
    assert "The node's caches start empty, because debug logging is on." in Journal(runner).lines
    assert project(write.format("anew") + read) == ["anew"]


def test_eviction_takes_single_entries_by_their_last_use(runner, project):
    project("".join(fetch(word, MIB) for word in "abc"))
    for word in "ac":
        next_second()
        project(fetch(word, MIB))
    runner.configure(disk={"budget": "2.5Mi"})
    foreseen = listed(runner, "--dry-run")["huggingface", "branch"]
    assert (foreseen["evicted_bytes"], foreseen["hits"], len(stored_files(runner))) == (MIB, 2, 3)
    runner("gc")
    assert {file.name for file in stored_files(runner).values()} == {
        blob_of(word, MIB)[-64:] for word in "ac"}


def test_pull_requests_that_fill_the_cache_displace_only_each_other(runner, project):
    runner.configure(disk={"budget": "10Mi"})
    project(fetch("main", 4 * MIB))
    project(fetch("modest"), *PULL)
    next_second()
    for number in range(4):
        junk = "".join(fetch(f"junk{number}-{n}", MIB) for n in range(5))
        project(junk, *PULL, *payload(runner, {"number": 100 + number}))
        assert project.caches["huggingface"]["added"] == 2
    assert "may add only 2.5 MiB" in "".join(Journal(runner).closing_lines)
    assert runner("gc", "--json").json["kept_bytes"] <= 10 * MIB
    assert project(fetch("main", 4 * MIB) + fetch("modest"), *PULL) == ["has main", "has modest"]


def test_the_operator_sees_and_empties_each_cache(runner, project, scratch):
    other = Project(runner)
    for each in project, project, other:
        each(fetch("model", MIB) + f"mkdir -p {FOLDER}; echo x >{FOLDER}/file")
    rows = [line.split() for line in runner("gc", "--dry-run").out.splitlines()]
    assert ["huggingface", "1.0", "MiB", "-", "1"] in [row[:5] for row in rows]
    runner.serve()
    web = Web(runner)
    shown = json.loads(web.get("/api/caches", web.token).text)
    assert shown[0] == {"name": "huggingface", "bytes": 2 * MIB, "entries": 2, "hits": 1,
                        "added": 2}
    with Browser(scratch / "browser") as browser:
        browser.visit(web.link)
        browser.wait_for("#kept", "2.0 MiB · 1 hit · 2 added")

    assert "name one of bazel, builds" in runner("gc", "--empty", "hugging", status=2).err
    runner("gc", "--empty", "huggingface", "--repository", f"org/{other.folder.name}")
    assert "nothing was emptied" in runner("gc", "--empty", FOLDER, "--repository", "nope").err
    runner("gc", "--empty", FOLDER + "/")
    assert other(fetch("model", MIB) + f"{absent(FOLDER)}") == ["fetched model"]
    assert project(fetch("model", MIB) + f"{absent(FOLDER)}") == ["has model"]


def test_a_layer_that_a_crash_may_have_cut_short_is_dropped(runner, project):
    project(fetch("model"))
    (file,) = runner.state.glob("kept/*/branch/stack.json")
    stack = json.loads(file.read_text())
    assert [layer["unsynced_in"] for layer in stack["layers"]] == [""]
    stack["layers"][0]["unsynced_in"] = "an earlier boot"
    file.write_text(json.dumps(stack))
    assert project(f"{absent(BLOBS)}") == [] and not stored_files(runner)


@pytest.mark.parametrize("name, text", [("stack.json", "{"), ("*/entries", "pip\0"),
                                        ("*/uses", "x"),
                                        ("stack.json", '{"format": 2}')])
def test_damage_costs_only_a_download(runner, project, name, text):
    project(fetch("model"))
    (file,) = runner.state.glob(f"kept/*/branch/{name}")
    file.write_text(text)
    project(fetch("model") + fetch("more"))
    runner("gc")
    project(fetch("model"))
    if "format" in text:
        assert file.read_text() == text and len(stored_files(runner)) == 1
    else:
        assert project(fetch("model") + fetch("more")) == ["has model", "has more"]


def test_a_pool_with_sudo_and_a_disk_limit_has_the_caches_too(runner, project):
    need_owner_mapping("/")
    runner.configure(pool=[{"name": "cpu", "sudo": True, "disk": "64Mi"}])
    project(fetch("model"))
    assert project("sudo chown -R root ~/.cache; sudo chown -R runner ~/.cache\n" + fetch("model") +
                   fetch("more")) == ["has model", "fetched more"]
    assert project.caches["huggingface"]["hits"] == project.caches["huggingface"]["added"] == 1


def test_a_checkout_still_gets_a_warm_tree(runner, project):
    project(fetch("model"))
    name = project.workflow("git status -s; echo '>' $(ls)")
    file = project.folder / name
    file.write_text(file.read_text().replace("- run", "- uses: actions/checkout@v4\n    - run"))
    for _ in range(2):
        runner("run", "--dirty", name, cwd=project.folder)
    assert Journal(runner).said == ["README"]
    assert not [line for line in Journal(runner).lines if "No warm tree" in line]


def test_caches_are_kept_without_root(root, runner):
    project = Project(runner)
    first, second = (project.workflow(fetch("model") + "echo '>' $(ls ~/work)") for _ in range(2))
    become_nobody(runner)
    for name, word in (first, "fetched"), (second, "has"):
        runner("run", name, cwd=project.folder)
        assert Journal(runner).said == [f"{word} model", f"_temp {project.folder.name}"]


def test_nothing_is_kept_if_the_operator_says_so(runner, project):
    project(fetch("old"))
    runner.configure(cache={"keep": False})
    assert project(fetch("old") + fetch("new")) == ["fetched old", "fetched new"]
    assert len(stored_files(runner)) == 1


@pytest.mark.parametrize("folder, remedy", [
    ("/mnt/cache", "a [[volume]] keeps a folder elsewhere"), ("~", "in full"),
    ("~/a/../..", "in full"), ("~/.cache/*", "in full"), ("~/work/build", "actions/cache"),
    ("~/.cache", "logins in ~/.cache/huggingface/token"), ("~/.ssh/keys", "logins in ~/.ssh"),
    ("~/.huggingface", "logins in ~/.huggingface"), ("~/.m2", "logins in ~/.m2/settings.xml"),
    ("~/data", "puts /home/runner/data/v there")])
def test_a_folder_that_will_not_do_is_refused(runner, folder, remedy):
    runner.configure(cache={"folders": [folder]}, pool_defaults={"volumes": ["v"]},
                     volume=[{"name": "v", "path": "/home/runner/data/v", "writable": True}])
    done = runner("config", "check", status=2)
    assert remedy in done.out + done.err
    assert not os.path.exists(runner.state / "kept")


def test_a_folder_that_a_tools_cache_covers_gets_a_warning(runner):
    runner.configure(cache={"folders": ["~/.cache/pip/", "~/.cache/pipx"]})
    (warning,) = runner("config", "check").err.splitlines()
    assert "names ~/.cache/pip, " in warning and "remove the folder" in warning
