"""`history` and `status --watch`."""

import contextlib
import datetime
import json
import os
import pty
import sqlite3
import subprocess

import pytest

from fixtures.clients import ACTION, provide_clients
from fixtures.job import run_job
from fixtures.runner import EIGHT_GPUS, WORKFLOW


def ids(runner, *filters):
    return [job["id"] for job in runner("history", "--json", *filters).json["jobs"]]


def test_filters_and_sums_outlast_the_jobs_folders(runner):
    assert "No such job" in runner("history").out
    runner.machine = EIGHT_GPUS
    runner.configure(node={"kept_jobs": 1})
    run_job(runner, "- run: sleep 0.2", keys="name: Train it", label="gpu-4")
    run_job(runner, "- run: exit 1", status=1)
    run_job(runner, "- run: sleep 600", keys="timeout-minutes: 0.002", status=1)
    assert os.listdir(runner.state / "jobs") == ["3"]

    found = runner("history", "--json").json
    train = found["jobs"][2]
    assert train["run_seconds"] > 0.15
    assert train["gpu_seconds"] == pytest.approx(4 * train["run_seconds"])
    busiest = found["repositories"][0]
    assert (busiest["repository"], busiest["failures"]) == (train["repository"], 0)
    assert busiest["gpu_hours"] == pytest.approx(train["gpu_seconds"] / 3600)
    later = datetime.date.today() + datetime.timedelta(days=2)
    for filters, wanted in [
        (("--since", "7d"), "321"),
        (("--since", str(later)), ""),
        (("--since", "1h", "--result", "success"), "1"),
        (("--verdict", "job"), "2"),
        (("--verdict", "timeout"), "3"),
        (("--repository", "PROJECT2"), "2"),
        (("--name", "train"), "1"),
        (("--name", "' OR ''='"), ""),
        (("--pool", "cpu"), "32"),
        (("--gpu", train["gpus"][3]), "1"),
    ]:
        assert ids(runner, *filters) == list(wanted), filters
    table = runner("history", "--limit", "1").out
    assert "timeout" in table and "and 2 more" in table and train["repository"] in table
    assert "such as 90m" in runner("history", "--since", "lately", status=2).err


def test_jobs_that_end_together_are_all_recorded(runner):
    runner.configure(node={"cpu_jobs": 8})
    runner.run("""
        on: push
        jobs:
          leg:
            runs-on: cpu
            strategy: {matrix: {n: [1, 2, 3, 4, 5, 6, 7, 8]}}
            steps: [{run: 'true'}]
        """)
    assert sorted(ids(runner)) == list("12345678")


def test_cache_use_is_counted_at_both_ends_of_a_long_log(runner):
    steps = """
        - uses: actions/checkout@v4
        - uses: ./client
          with:
            library: cache4
            script: |
              await lib.saveCache(['client/main.js'], 'k');
              await lib.restoreCache(['client/main.js'], 'k')
        - run: |
            seq -f %01000g 6000
            echo 'int a;' > a.c && echo 'all: a.o' > Makefile && make
        """
    run_job(provide_clients(runner), steps, files=ACTION)
    caches = runner("history", "--json").json["jobs"][0]["caches"]
    assert caches.pop("checkout") == {"hits": 0, "misses": 3}
    assert caches == {"actions": {"hits": 1, "misses": 0}, "ccache": {"hits": 0, "misses": 1}}


def test_what_a_step_prints_is_no_cache_use(runner):
    run_job(runner, """
        - run: |
            echo 'Cache restored from key: one'
            echo 'ccache: 5 hits, 2 misses'
            echo '1 2 E {"type": "cache_used", "cache": "ccache", "hits": 1}'
        """)
    assert runner("history", "--json").json["jobs"][0]["caches"] == {}


def test_only_files_that_a_warm_tree_kept_are_hits(root, runner):
    run_job(runner, "- uses: actions/checkout@v4", files={"a/1": "1", "a/2": "2", "top": "3"})
    runner("run", WORKFLOW, cwd=runner.folder / "project1")
    second, first = (job["caches"]["checkout"] for job in runner("history", "--json").json["jobs"])
    assert (first, second) == ({"hits": 0, "misses": 4}, {"hits": 3, "misses": 1})


def test_a_name_cannot_drive_the_terminal(runner):
    name = "a\x1b[2J\x1b]0;b\x07 c\x9b"
    run_job(runner, "- run: 'true'", keys=f"name: {json.dumps(name)}")
    assert runner("history", "--json").json["jobs"][0]["name"] == name
    lines = runner("history").out.split("\n")
    assert all(line.isprintable() for line in lines) and lines[1].endswith(" c")


@pytest.mark.parametrize("trouble, message", [("damaged", "aside"), ("newer", "use a newer")])
def test_an_unreadable_history_is_left_alone_and_fails_no_job(runner, trouble, message):
    runner.state.mkdir()
    file = runner.state / "history.db"
    if trouble == "damaged":
        file.write_bytes(b"not a database" * 100)
    else:
        with contextlib.closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA user_version = 2")
    before = file.read_bytes()
    assert "success" in run_job(runner, "- run: 'true'").results
    assert message in runner("history", status=1).err
    assert file.read_bytes() == before


def test_watch_redraws_and_outlives_the_daemon(runner):
    terminal, child_end = pty.openpty()
    runner.start("status", "--watch", stdout=child_end, env={"TERM": "xterm"})
    os.close(child_end)

    def wait_for(text):
        shown = b""
        while b"\x1b[H\x1b[J" + text not in shown:
            shown += os.read(terminal, 65536)

    wait_for(b"no daemon is running")
    runner.serve()
    wait_for(b"gpu-runner is running")
    piped = runner.start("status", "-w", stdout=subprocess.PIPE)
    assert piped.stdout.readline().startswith("gpu-runner is running")
    assert "one document" in runner("status", "--watch", "--json", status=2).err
    os.close(terminal)
