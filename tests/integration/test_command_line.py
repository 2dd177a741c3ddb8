"""Usage, `logs`, and the daemon's commands where no forge is needed."""

import os
import pathlib
import pty
import re
import stat
import subprocess

import pytest

from fixtures.job import run_job, start_job
from fixtures.support import PATIENCE, ROOT

COMMANDS = """run plan eval gpus register unregister import doctor serve status logs cancel
              gc attach history web drain resume fleet report help""".split()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(runner, command):
    example = runner(command, "--help").out.split("Example:")[1]
    assert f"gpu-runner {command}" in example


@pytest.mark.parametrize("words", ["", "config", "config check", *COMMANDS])
def test_help_is_a_command_too_and_needs_no_settings(runner, words):
    runner.config.write_text("not TOML")
    done = runner("help", *words.split())
    assert (done.out, done.err) == (runner(*words.split(), "--help").out, "")
    assert f"Usage: gpu-runner {words}" in done.out


def test_help_takes_an_action_too(runner):
    assert runner("help", "gpus", "quarantine").out == runner("gpus", "--help").out


def test_no_message_makes_its_own_plural():
    """counted() and noun_for() do. "input(s)" is in a message of GitHub's runner."""
    made_by_hand = re.compile(r'"[^"]* (?!input)\w+\(s\)|\? "s?" : "s?"|'
                              r'\? "(?!http)(\w+)" : "\1e?s"')
    lines = [f"{file.name}: {line}" for layer in ("agent", "config", "daemon", "protocol")
             for file in (ROOT / layer).rglob("*.[ch]pp") for line in file.read_text().splitlines()]
    assert len(lines) > 10_000 and list(filter(made_by_hand.search, lines)) == []


@pytest.mark.parametrize("arguments, message", [
    (("help", "stauts"), "did you mean 'status'?"),
    (("help", "config", "chekc"), "did you mean 'check'?"),
    (("help", "config", "nope"), "there are check, "),
    (("help", "gpus", "or"), "not in {quarantine,release,reset}"),
    (("help", "run", "hunter2"), "too many arguments"),
    (("fleet",), "no node was given"),
    (("fleet", "--token", "hunter2"), "has no option '--token'"),
    (("report", "--nodes", ""), "it needs a file"),
    ((), "no command"),
    (("stauts",), "did you mean 'status'?"),
    (("run",), "FILE is required"),
    (("run", "ci.yml", "--secrte=A=hunter2"), "did you mean '--secret'?"),
    (("run", "ci.yml", "hunter2"), "too many arguments"),
    (("attach",), "JOB is required"),
    (("register", "--url", "https://127.0.0.1:9", "--token", "-"), "standard input"),
])
def test_bad_usage_is_explained(runner, arguments, message):
    output = runner(*arguments, status=2)
    assert message in output.err
    assert "hunter2" not in output.err


def test_a_secret_leaves_the_command_line(runner, rendezvous):
    process = start_job(runner, f"- run: |\n    {rendezvous.gate('held')}",
                        "--secret", "A=hunter2", "--secret=B=hunter2")
    rendezvous.wait_for("held")
    command_line = pathlib.Path(f"/proc/{process.pid}/cmdline").read_bytes()
    assert b"--secret" in command_line and b"hunter2" not in command_line


def test_logs_follows_a_job_to_its_end(runner, rendezvous):
    start_job(runner, f"- run: |\n    echo $((6 * 7)); {rendezvous.gate('held')}; echo $((7 * 7))")
    rendezvous.wait_for("held")
    follower = runner.start("logs", "-f", "1", stdout=subprocess.PIPE)
    assert any(line.strip() == "42" for line in follower.stdout)
    assert runner("logs", "main", "--json").json["result"] is None
    rendezvous.open("held")
    assert "49" in follower.stdout.read().split()
    assert follower.wait(PATIENCE) == 0
    document = runner("logs", "1", "--json").json
    assert (document["result"], "49" in document["lines"]) == ("success", True)
    assert "the newest are 1 (main)" in runner("logs", "7", status=1).err


def test_colour_needs_a_terminal_and_a_job_cannot_drive_it(runner):
    run_job(runner, r"- run: printf '\033]0;title\007\033[2J\033[31mred\n'")
    assert "\x1b" not in runner("logs", "1").out
    terminal, child_end = pty.openpty()
    runner.start("logs", "1", stdout=child_end, env={"TERM": "xterm", "NO_COLOR": ""})
    shown = b""
    while b"Result" not in shown:
        shown += os.read(terminal, 65536)
    os.close(terminal)
    os.close(child_end)
    assert b"\x1b[31mred" in shown
    assert b"\x1b[2J" not in shown and b"\x1b]" not in shown


def test_old_jobs_are_forgotten(runner):
    runner.configure(node={"kept_jobs": 2})
    for _ in range(3):
        run_job(runner, "- run: 'true'")
    assert sorted(os.listdir(runner.state / "jobs")) == ["2", "3"]


def test_one_daemon_for_each_state_folder(runner):
    runner.state = runner.folder / ("long" * 40)
    assert "no daemon is running" in runner("status", status=1).err
    runner.serve()
    assert "another daemon is already running" in runner("serve", status=1).err
    assert stat.S_IMODE((runner.state / "control").stat().st_mode) == 0o600
    assert (runner.status()["state"], runner.status()["jobs"]) == ("running", [])
    assert "no job '9'" in runner("cancel", "9", status=1).err
    assert runner.stop() == 0
    assert "no daemon is running" in runner("status", status=1).err
