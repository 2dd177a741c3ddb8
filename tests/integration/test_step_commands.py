"""Workflow commands, command files and masking, through whole jobs."""

import base64
import json

import pytest

from fixtures.job import run_job


def test_outputs_reach_later_steps_and_the_job(runner):
    job = run_job(runner, r"""
        - id: a
          run: |
            printf 'one=1=1\nmany<<END\nx\ny\nEND\n' >> "$GITHUB_OUTPUT"
            echo '::set-output name=old::a%0Ab'
        - run: exit 1
        """, keys="""
        outputs:
          one: ${{ steps.a.outputs.one }}
          many: ${{ steps.a.outputs.MANY }}
          old: ${{ steps.a.outputs.old }}
          empty: ${{ steps.a.outputs.none }}
        """, status=1)
    assert job.ending["outputs"] == {"one": "1=1", "many": "x\ny", "old": "a\nb"}


@pytest.mark.parametrize("script, message", [
    ('echo broken >> "$GITHUB_ENV"', "Invalid format 'broken'"),
    ('echo "a<<END" >> "$GITHUB_OUTPUT"', "END"),
    ('head -c 17000000 /dev/zero >> "$GITHUB_OUTPUT"', "limit"),
    ("echo '::set-env name=A::b'", "ACTIONS_ALLOW_UNSECURE_COMMANDS"),
    ("echo '::add-path::/x'", "ACTIONS_ALLOW_UNSECURE_COMMANDS"),
    ("echo '::echo::maybe'", "Invalid echo command value"),
    ("echo '::stop-commands::warning'", "endToken"),
    ("echo '::set-output::x'", "'name' is missing"),
    ("echo '::add-matcher::missing.json'", "missing.json"),
])
def test_a_malformed_command_fails_its_step(runner, script, message):
    job = run_job(runner, f"- run: |\n    {script}", status=1)
    assert message in " ".join(job.annotations("error"))


def test_mistakes_that_do_not_fail_a_step(runner):
    job = run_job(runner, """
        - run: |
            echo '::error::only an annotation'
            echo node_options=x >> "$GITHUB_ENV"
            head -c 1100000 /dev/zero > "$GITHUB_STEP_SUMMARY"
            rm "$GITHUB_OUTPUT" "$GITHUB_STATE"; mkfifo "$GITHUB_STATE"
        - run: echo "> [$node_options]"
        """)
    assert job.said == ["[]"]
    assert len(job.annotations("error")) == 3
    assert not job.events("summary")


def test_unsecure_commands_can_be_allowed(runner):
    job = run_job(runner, """
        - run: echo '::set-env name=A::b'; echo '::add-path::/x'
          env: {ACTIONS_ALLOW_UNSECURE_COMMANDS: true}
        - run: echo "> $A ${PATH%%:*}"
        """)
    assert job.said == ["b /x"]


def test_stopped_commands_are_text(runner):
    job = run_job(runner, """
        - run: |
            printf '::%s\\n' stop-commands::pause warning::one pause:: warning::two
        """)
    assert "::warning::one" in job.lines
    assert job.annotations("warning") == ["two"]


def test_debug_lines_need_step_debugging(runner):
    steps = '- run: echo "::debug::detail"; echo "> [$RUNNER_DEBUG] true"'
    assert "##[debug]detail" not in run_job(runner, steps).lines
    job = run_job(runner, steps, "--secret", "ACTIONS_STEP_DEBUG=true")
    assert "##[debug]detail" in job.lines
    assert job.said == ["[1] true"]


def test_a_step_keeps_ten_annotations_of_a_level(runner):
    job = run_job(runner, """
        - run: |
            for n in $(seq 12); do echo "::warning file=$PWD/a.c,line=$n,title=T::w$n"; done
        """)
    assert job.annotations("warning") == [f"w{n}" for n in range(1, 11)]
    assert "##[warning]w12" in job.lines
    first = job.events("annotation")[0]
    assert (first["file"], first["line"], first["title"]) == ("a.c", 1, "T")


def test_a_problem_matcher_lasts_until_it_is_removed(runner):
    pattern = {"regexp": r"^(\S+):(\d+): (warning|error): (.*)$",
               "file": 1, "line": 2, "severity": 3, "message": 4}
    matcher = json.dumps({"problemMatcher": [{"owner": "cc", "pattern": [pattern]}]})
    job = run_job(runner, """
        - uses: actions/checkout@v4
        - run: echo "::add-matcher::matcher.json"
        - run: 'echo "a.c:7: warning: unused"'
        - run: 'echo "::remove-matcher owner=cc::"; echo "a.c:8: warning: later"'
        """, files={"matcher.json": matcher, "a.c": ""})
    (found,) = job.events("annotation")
    assert (found["file"], found["line"], found["message"]) == ("a.c", 7, "unused")
    assert "##[warning]a.c:7: warning: unused" in job.lines


@pytest.mark.parametrize("setting, limit", [("00:00:00.05", 50), ("soon", 1000)])
def test_a_slow_problem_matcher_is_removed_for_the_step(runner, setting, limit):
    pattern = {"regexp": "^(a+)+$", "message": 1}
    matcher = json.dumps({"problemMatcher": [{"owner": "slow", "pattern": [pattern]}]})
    job = run_job(runner, f"""
        - uses: actions/checkout@v4
        - run: echo "::add-matcher::matcher.json"; echo '{"a" * 100}!'; echo a
        - run: echo aa
        """, files={"matcher.json": matcher},
                  env={"GITHUB_ACTIONS_RUNNER_ISSUE_MATCHER_TIMEOUT": setting})
    (warning,) = job.annotations("warning")
    assert f"failed 3 times: a line took longer than {limit} ms" in warning
    assert job.annotations("error") == ["aa"]


def test_no_cut_of_a_line_or_a_name_shows_part_of_a_secret(runner):
    job = run_job(runner, """
        - run: |
            for size in $((60 * 1024 - 4)) $((1024 * 1024 - 4)) $((2048 * 1024 - 4)); do
              head -c $size /dev/zero | tr '\\0' .; echo "$ONE"
            done
          env: {ONE: '${{ secrets.ONE }}'}
        - run: ": '${{ secrets.TWO }}'"
        """, "--secret", "ONE=QQQQZZZZ", "--secret", "TWO=QQQQ-1\nZZZZ-2")
    assert "QQ" not in job.text and "ZZ" not in job.text
    assert sum(line.count(".") for line in job.lines if line.startswith(".")) == 3132 * 1024 - 12
    assert job.steps[2][0] == "Run : '***"


def test_a_secret_reaches_no_part_of_the_journal(runner):
    secret = "s3cr3t-v@lue"
    job = run_job(runner, """
        - id: a
          env: {S: '${{ secrets.S }}'}
          run: |
            echo "> $S"
            printf '> %s' "${S:0:5}"; sleep 0.3; echo "${S:5}"
            echo "> $(printf 'user:%s' "$S" | base64)"
            echo "::error title=$S::$S"
            echo "a $S" >> "$GITHUB_STEP_SUMMARY"
            echo "leak=x$S" >> "$GITHUB_OUTPUT"
            made=$(echo made-up | rev); echo "::add-mask::$made"; echo "> $made"
        - run: echo "> ${{ steps.a.outputs.leak == format('x{0}', secrets.S) }}"
        """, "--secret", f"S={secret}", keys="""
        outputs: {leak: '${{ steps.a.outputs.leak }}'}
        environment: {name: e, url: 'https://example.invalid/${{ steps.a.outputs.leak }}'}
        """)
    assert secret not in job.text
    assert base64.b64encode(f"user:{secret}".encode()).decode()[8:20] not in job.text
    assert job.said[:2] + job.said[3:] == ["***", "***", "***", "true"]
    assert job.events("summary")[0]["markdown"] == "a ***\n"
    assert (job.ending["outputs"], job.ending["environment_url"]) == ({}, "")
    assert "Skip output 'leak' since it may contain secret." in job.annotations("warning")


def test_a_proxys_password_is_masked(runner):
    job = run_job(runner, '- run: echo "> $https_proxy p@ss"',
                  env={"https_proxy": "http://me:p%40ss@127.0.0.1:9"})
    assert job.said == ["http://me:***@127.0.0.1:9 ***"]


def test_job_outputs_have_a_limit(runner):
    job = run_job(runner, """
        - {id: a, run: 'echo "v=$(seq 200000 | xargs | tr -d "\\n")" >> "$GITHUB_OUTPUT"'}
        """, keys="outputs: {big: '${{ steps.a.outputs.v }}'}", status=1)
    assert "limit of 1 MiB" in job.annotations("error")[0]


def test_declared_artifacts_are_listed_for_later_steps(runner):
    job = run_job(runner, """
        - run: touch wheel; echo wheel >> "$GITHUB_ARTIFACTS"
        - run: echo "> $(cat "$GITHUB_ARTIFACTS_LIST")"
        """, env={"ACTIONS_RUNNER_ALLOW_ARTIFACTS_FILE": "true"})
    assert json.loads(job.said[0])["subjects"] == job.ending["artifacts"]
    assert job.ending["artifacts"][0]["name"] == "wheel"
