"""Background and parallel steps."""

from fixtures.job import run_job


def test_what_a_background_step_sets_appears_at_the_wait(runner):
    job = run_job(runner, """
        - id: a
          background: true
          run: echo v=1 >> "$GITHUB_OUTPUT"; echo E=2 >> "$GITHUB_ENV"; touch done
        - run: until [ -e done ]; do sleep 0.05; done; sleep 0.3; echo F=3 >> "$GITHUB_ENV"
        - run: echo "> [${{ steps.a.outputs.v }}] [$E]"
        - wait: a
        - run: echo "> [${{ steps.a.outputs.v }}] [$E] [$F] ${{ steps.a.outcome }}"
        """)
    assert job.said == ["[] []", "[1] [2] [3] success"]


def test_parallel_steps_overlap(runner, rendezvous):
    meet = rendezvous.barrier("both", 2)
    job = run_job(runner, f"""
        - parallel:
            - run: |
                {meet}; touch a
            - run: |
                {meet}; touch b
        - run: echo ">" *
        """)
    assert job.said == ["a b"]


def test_a_background_failure_counts_from_the_last_wait(runner):
    job = run_job(runner, """
        - {run: touch failed; exit 1, background: true}
        - run: until [ -e failed ]; do sleep 0.05; done; sleep 0.3
        - run: echo "> ${{ job.status }}"
        """, status=1)
    assert job.said == ["success"]
    assert job.steps[-2] == ("Wait for all background steps", "failure")


def test_a_cancelled_background_step_does_not_fail_the_job(runner):
    job = run_job(runner, """
        - {id: server, run: touch up; sleep 600, background: true}
        - run: until [ -e up ]; do sleep 0.05; done; sleep 0.2
        - cancel: server
        - run: echo "> ${{ steps.server.outcome }}"
        """)
    assert job.said == ["cancelled"]


def test_ten_background_steps_run_at_once(runner):
    step = ("- {background: true, run: 'touch $$; until [ -e .go ]; do sleep 0.1; done'}\n")
    job = run_job(runner, 12 * step + """\
- run: until [ "$(ls | wc -l)" -ge 10 ]; do sleep 0.1; done; sleep 1; echo "> $(ls | wc -l)"
- run: touch .go
- wait-all:
- run: echo "> $(ls | wc -l)"
""")
    assert job.said == ["10", "12"]
