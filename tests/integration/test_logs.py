"""Parts of a job's log: `logs --step` and `--failed`, and what the page asks for."""

import http.client
import pathlib
import subprocess
import urllib.parse

import pytest

from fixtures.job import run_job, start_job
from fixtures.meters import highest_rss
from fixtures.sanitizers import not_with_sanitizers
from fixtures.support import PATIENCE
from fixtures.web import Web

STEPS = r"""
    - name: Build
      run: echo "> built"
    - name: "Build docs \e[2J"
      continue-on-error: true
      run: echo "> no docs"; exit 1
    - name: Test on Python 3.12
      run: printf '> \033]0;title\007broken\n'; exit 3
    - name: Collect
      if: always()
      run: echo "> collected"
    """


def said(text):
    return [line.strip()[2:] for line in text.splitlines() if line.strip().startswith("> ")]


def write_journal(runner, records):
    """Makes job 1 of (step, kind, text), as if it were still running."""
    journal = runner.state / "jobs/1/journal"
    with open(journal, "w") as file:
        file.write("gpu-runner journal 1\n")
        file.writelines(f"{1798188000000000 + n} {step} {kind} {text}\n"
                        for n, (step, kind, text) in enumerate(records))
    (journal.parent / "ending.json").unlink(missing_ok=True)


def started(step, name):
    return step, "E", f'{{"type":"step_started","name":"{name}"}}'


def failed(step):
    return step, "E", '{"type":"step_ended","conclusion":"failure"}'


@pytest.fixture
def web(runner):
    run_job(runner, "- run: 'true'")
    runner.serve()
    return Web(runner)


def test_a_step_is_chosen_by_number_name_or_failure(runner):
    run_job(runner, STEPS, status=1)
    for option, lines in [(["--step", "2"], ["built"]), (["--step", "build"], ["built"]),
                          (["--step", "BUIL"], ["built", "no docs"]),
                          (["--step", "collect", "-f"], ["collected"]),
                          (["--failed"], ["broken"]), (["--failed", "-f"], ["broken"])]:
        out = runner("logs", "main", *option).out
        assert said(out) == lines and "\x1b" not in out, option
    assert "✗ Test on Python 3.12 failed" in out
    assert out.splitlines()[-1].startswith("Verdict: job. ")

    document = runner("logs", "1", "--failed", "--json").json
    assert document["steps"] == [{"number": 4, "name": "Test on Python 3.12", "result": "failure"}]
    assert (document["result"], document["verdict"]["kind"]) == ("failure", "job")
    assert document["lines"][-1] == "##[error]Process completed with exit code 3."

    for wrong in "0", "12", "deploy":
        refused = runner("logs", "1", "--step", wrong, status=2)
        assert refused.out == "" and "\x1b" not in refused.err
        assert f"no step '{wrong}'" in refused.err and "5  Collect\n" in refused.err
    assert '"lines"' not in runner("logs", "1", "--json", "--step", "deploy", status=2).out
    assert "empty" in runner("logs", "1", "--step", "", status=2).err
    assert "excludes" in runner("logs", "1", "--step", "2", "--failed", status=2).err


def test_a_job_that_passed_has_no_failed_step(runner):
    run_job(runner, "- run: exit 1\n  continue-on-error: true")
    answer = runner("logs", "1", "--failed")
    assert (answer.out, answer.err) == ("", "No step of job 1 has failed; its result is success.\n")
    assert runner("logs", "1", "--failed", "--json").json == {
        "id": "1", "lines": [], "result": "success", "verdict": None, "steps": []}


def test_a_step_that_the_jobs_time_limit_ends_counts_as_failed(runner):
    runner.configure(job={"stop_grace": "100ms"})
    run_job(runner, "- run: echo '> early'\n- run: echo '> slow'; sleep 60",
            keys="timeout-minutes: 0.03", status=None)
    out = runner("logs", "1", "--failed").out
    assert said(out) == ["slow"] and "Verdict: timeout." in out


def test_a_job_that_ends_without_a_failed_step_still_shows_why(runner):
    run_job(runner, "- run: exit 1", status=1)
    ending = runner.state / "jobs/1/ending.json"
    closed = ending.read_text()
    for records, lines in [
        ([(0, "L", "> it waits"), (0, "L", "##[error]it is refused")], ["it waits"]),
        ([(0, "L", "> it waits"), started(2, "Killed"), (2, "L", "> it runs")], ["it runs"]),
    ]:
        write_journal(runner, records)
        ending.write_text(closed)
        assert said(runner("logs", "1", "--failed").out) == lines


def test_following_waits_for_the_step(runner, rendezvous):
    start_job(runner, f"""
        - run: |
            echo '> first'; {rendezvous.gate("first")}
        - name: Second
          run: |
            echo '> a'; {rendezvous.gate("second")}; echo '> b'; exit 1
        - if: always()
          run: |
            echo '> last'; {rendezvous.gate("last")}
        """)
    rendezvous.wait_for("first")
    assert "so far" in runner("logs", "1", "--failed").err
    step, failure = (runner.start("logs", "-f", "1", option, stdout=subprocess.PIPE)
                     for option in ("--step=Second", "--failed"))
    rendezvous.open("first")
    assert next(filter(said, step.stdout)).strip() == "> a"
    rendezvous.open("second")
    # It ends with its step, while the job goes on.
    assert said(step.stdout.read()) == ["b"] and step.wait(PATIENCE) == 0
    assert next(filter(said, failure.stdout)).strip() == "> a" and failure.poll() is None
    rendezvous.open("last")
    rest = failure.stdout.read()
    assert said(rest) == ["b"] and "Verdict: job." in rest


def test_steps_that_overlap_keep_their_own_lines(runner, web):
    write_journal(runner, [started(2, "Server"), started(3, "Client"), (2, "L", "> serves"),
                           (3, "L", "> asks"), (2, "L", "> FATAL crash"), failed(2)])
    assert said(runner("logs", "1", "--failed").out) == ["serves", "FATAL crash"]
    job = web.api("job?job=1")
    assert [step["state"] for step in job["steps"]] == ["failure", "running"]
    # A journal that starts anew is read anew.
    write_journal(runner, [started(7, "A step with a much longer name")] + [(7, "L", "x")] * 20)
    assert [step["number"] for step in web.api("job?job=1")["steps"]] == [7]


def test_error_lines_are_told_from_lines_that_only_name_errors(runner, web):
    errors = ["a.c:1:2: error: no", "ValueError: no", "FAILED test_a.py::test_b", "E   assert 1",
              "error[E0308]: no", "sh: nvcc: command not found", "fatal: no", "##[error]no"]
    others = ["cc -Werror a.c", "test_error_paths PASSED", "0 errors", "##[warning]error: no",
              "##[group]Run echo", "echo 'error: no'", "##[endgroup]"]

    def shown(lines):
        write_journal(runner, [started(2, "Step"), *((2, "L", line) for line in lines), failed(2)])
        (failure,) = web.api("job?job=1")["failures"]
        return [line["text"] for line in failure["lines"]], failure["more_lines"]

    assert shown(others + errors) == (errors, 0)
    many = [f"error: {n}" for n in range(100)]
    assert shown([*many[:50], "##[error]tagged", *many[50:]]) == (
        [*many[:4], "##[error]tagged", *many[-4:]], 92)


def test_pieces_join_up_in_both_directions(runner, web):
    forged = '1 2 E {"type":"step_started","name":"forged"}'
    texts = [f"{n} {forged}" + "é" * (25_000 if n % 97 < 7 else n % 50) for n in range(2000)]
    records = [(2, "L", text) for text in texts]
    records[1500:1500] = [(2, "E", '{"type":"summary","markdown":"%s"}' % ("x" * 900_000))]
    records[700:700] = [(2, "?", "damaged")]
    write_journal(runner, records)

    forwards, piece = [], {"end": 0, "has_more": True}
    while piece["has_more"]:
        piece = web.api(f"log?job=1&from={piece['end']}")
        forwards += piece["lines"]
    piece = web.api("log?job=1")
    backwards = piece["lines"]
    assert not piece["has_more"]
    while piece["begin"] > 0:
        piece = web.api(f"log?job=1&before={piece['begin']}")
        backwards[:0] = piece["lines"]
    assert [line["text"] for line in forwards] == [line["text"] for line in backwards] == texts

    inside = forwards[10]["offset"] + len("1798188000000000 2 L 10 ")
    assert web.api(f"log?job=1&from={inside}")["lines"][0]["text"] == texts[11]
    assert web.api(f"log?job=1&from={2**62}")["lines"] == []


def test_search_ignores_case_and_colour(runner, web):
    lines = ["a+b & \x1b[31mC\x1b[0m=é", "a b & c=é", *["many"] * 1500]
    write_journal(runner, [(2, "L", line) for line in lines])
    found = web.api(f"search?job=1&text={urllib.parse.quote('A+b & c=é')}")
    assert found == {"offsets": [len("gpu-runner journal 1\n")], "next": None}
    first = web.api("search?job=1&text=many")
    rest = web.api(f"search?job=1&text=many&from={first['next']}")
    assert (len({*first["offsets"], *rest["offsets"]}), rest["next"]) == (1500, None)


@not_with_sanitizers("it measures memory")
def test_a_log_of_100_megabytes_is_never_in_the_daemons_memory(runner, web):
    lines = [(2, "L", "error: " + "x" * 1000)] * 100_000
    write_journal(runner, [started(2, "Loud"), *lines, (2, "L", "##[error]last"), failed(2)])
    daemon = pathlib.Path(f"/proc/{runner.daemon.pid}")
    before = highest_rss(daemon)
    assert not web.api("job?job=1")["complete"]
    assert web.api("job?job=1")["failures"][0]["lines"][-1]["text"] == "##[error]last"
    found = web.api("search?job=1&text=last")
    assert len(web.api(f"search?job=1&text=last&from={found['next']}")["offsets"]) == 1

    # A browser that leaves in mid-download.
    connection = http.client.HTTPConnection("127.0.0.1", web.port, timeout=PATIENCE)
    connection.request("GET", "/api/download?job=1",
                       headers={"Authorization": f"Bearer {web.token}"})
    assert connection.getresponse().read(10)
    connection.close()
    assert web.get("/api/download?job=1", web.token).text.count("  error: x") == 100_000
    assert highest_rss(daemon) - before < 16 << 20
