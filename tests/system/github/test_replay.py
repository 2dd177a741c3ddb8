"""Jobs that github.com really sent end as they did on the official runner.

Only the self-contained ones are run. The unit tests of the job message read all of them.
"""

from fixtures.github import captures


def reported(job):
    """The job's completion, in the form of a capture's expected.json."""
    def only(keys, items):
        return [{key: item[key] for key in keys} for item in items]

    # The official runner gives no verdict.
    annotations = [each for each in job.annotations
                   if not each.get("title", "").startswith("Verdict: ")]
    return {"conclusion": job.conclusion, "outputs": job.outputs, "needs": [],
            "steps": only(("number", "name", "conclusion"), job.steps),
            "annotations": only(("level", "message"), annotations)}


def test_self_contained_captures_end_as_recorded(data, github, node):
    recorded = captures.captured_jobs()
    safe = [capture for capture in recorded if capture.is_self_contained]
    assert (len(recorded), len(safe)) == (24, 9)
    github.register(node)
    node.serve()

    jobs = {capture.name: github.queue_message(capture.message, ["cpu"]) for capture in safe}
    ended = {name: reported(job.wait()) for name, job in jobs.items()}
    assert ended == {capture.name: capture.expected for capture in safe}
    assert "hello" in jobs["echo"].log("Run echo hello")
    assert "got 42" in jobs["needs-outputs"].log()
    assert "Log level: warning" in jobs["dispatch-inputs"].log()
    url = jobs["environment-url"].completion["environmentUrl"]
    assert url == "https://staging-pr-123.example.com"
