"""Finding out on the page why a job failed."""

import json

import pytest

from fixtures.browser import DESKTOP, DOWN, ENTER, PHONE, TAB
from fixtures.job import run_job, start_job
from fixtures.past_jobs import open_history
from fixtures.support import wait_until
from fixtures.web import Web

MARKUP = "<img src=x onerror=alert(1)>"
CAUSE = f"kernel.cu(7): error: {MARKUP} is undefined"
# The cause is far from the end of its step, and that is far from the end of the log.
STEPS = f"""
    - name: Prepare
      run: "seq -f 'early %g' 20000; echo 'ERROR: this one is harmless'"
    - name: {json.dumps("Build " + MARKUP)}
      run: |
        seq -f 'before %g' 6000
        echo '{CAUSE}'
        seq -f 'after %g' 6000
        exit 2
    - name: Test
      run: "true"
    - name: Collect
      if: always()
      run: seq -f 'late %g' 20000
    """


@pytest.fixture
def web(node):
    run_job(node, STEPS, keys="name: kernels", label="gpu", status=1)
    run_job(node, "- run: 'true'")
    node.serve()
    return Web(node)


def numbers(browser, word):
    return [int(text.split()[1]) for text in browser.texts("#log div")
            if text.startswith(f"{word} ")]


def test_the_cause_is_two_keys_from_the_front_page(web, browser):
    for size in DESKTOP, PHONE:
        browser.resize(*size)
        browser.visit("about:blank")
        browser.visit(web.link)
        browser.wait_to_see("#failures a", "#1 kernels")
        assert not browser.scrolls_sideways()
        browser.press(TAB, ENTER)
        browser.wait_to_see("#cause button", CAUSE)
        assert browser.in_view("#cause h2") == [f"Failed step: Build {MARKUP}"]
        assert browser.in_view("#cause button") == [CAUSE, "Process completed with exit code 2."]
        assert "Verdict: the job's own failure" in browser.in_view("#cause p")[0]
        browser.wait_for("#log .marked", "exit code 2")
        assert "after 6000" in browser.texts("#log div")
        assert not browser.scrolls_sideways()

        browser.press(TAB, ENTER)
        browser.wait_to_see("#log .marked", CAUSE)
        assert "before 6000" in browser.in_view("#log div")
    assert browser.evaluate("document.querySelectorAll('main img').length") == 0
    assert browser.errors() == []


def test_many_error_lines_leave_the_verdict_in_view_on_a_phone(node, browser):
    run_job(node, f"- run: \"seq -f 'error: %g {'long ' * 60}' 50; exit 1\"", label="gpu", status=1)
    node.serve()
    browser.resize(*PHONE)
    browser.visit(Web(node).link)
    browser.wait_to_see("#failures a", "#1 ")
    browser.press(TAB, ENTER)
    browser.wait_to_see("#cause button", "error: 1 ")
    assert len(browser.in_view("#cause button")) < len(browser.texts("#cause button"))
    assert any("Verdict: the job's own failure" in text for text in browser.in_view("#cause p"))


def test_yesterdays_failures_are_on_the_front_page_too(node, browser):
    for number in range(1, 7):
        run_job(node, f"- run: \"echo 'error: number {number}'; exit 1\"", status=1)
    with open_history(node) as database:
        database.execute("UPDATE jobs SET ended = ended - 86400000000")
    node.serve()
    for size in DESKTOP, PHONE:
        browser.resize(*size)
        browser.visit("about:blank")
        browser.visit(Web(node).link)
        browser.wait_to_see("#failures a", "#6 ")
        assert browser.texts("#jobs") == ["No jobs in this period."]
        assert not browser.scrolls_sideways()
        browser.press(TAB, *[DOWN] * 5)
        browser.wait_to_see("#failures a", "#1 ")
        browser.press(ENTER)
        browser.wait_to_see("#cause button", "error: number 1")
    assert browser.errors() == []


def test_the_keyboard_reaches_steps_earlier_lines_search_and_download(web, node, browser, scratch):
    browser.devtools("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(scratch))
    browser.visit(f"{web.link}&job=1")
    browser.wait_for("#log .marked", "exit code 2")
    states = browser.evaluate("[...document.querySelectorAll('.step')].map(e => e.dataset.state)")
    assert states == ["success", "success", "failure", "skipped", "success", "success"]
    assert [bool(time) for time in browser.texts(".step .time")] == [True] * 3 + [False, True, True]

    # More than the page holds at once.
    first = numbers(browser, "after")[0]
    for _ in range(7):
        browser.tab_to("earlier")
        browser.press(ENTER)
        first = wait_until(lambda: (now := numbers(browser, "after")[0]) < first and now)
        assert browser.focused() == "log" and len(browser.texts("#log div")) <= 3000
    shown = numbers(browser, "after")
    assert shown == list(range(first, shown[-1] + 1)) and shown[-1] < 6000
    browser.tab_to("later")
    browser.press(ENTER)
    last = wait_until(lambda: (now := numbers(browser, "after")[-1]) > shown[-1] and now)
    assert numbers(browser, "after") == list(range(last - 2999, last + 1))
    assert f"after {shown[-1]}" in browser.in_view("#log div")

    browser.tab_to("Prepare")
    browser.press(ENTER)
    browser.wait_to_see("#log .marked", "Prepare")

    browser.tab_to("search")
    browser.press("Y 1999", ENTER)
    browser.wait_for("#found", "1 of 11")
    assert browser.in_view("#log .marked") == ["early 1999"]
    browser.press(ENTER)
    browser.wait_to_see("#log .marked", "early 19990")
    browser.press(TAB, ENTER, ENTER)
    browser.wait_for("#found", "11 of 11")
    assert browser.in_view("#log .marked") == ["early 19999"]
    browser.click("#search")
    browser.press(" & more", ENTER)
    browser.wait_for("#found", "No line matches")

    browser.tab_to("to-end")
    browser.press(ENTER)
    browser.wait_to_see("#log div", "Verdict")
    browser.tab_to("download")
    browser.press(ENTER)
    wait_until((scratch / "job-1.log").exists, "the download")
    assert (scratch / "job-1.log").read_text() == node("logs", "1").out
    asked = browser.evaluate("performance.getEntriesByType('resource').map(e => e.name)")
    assert any("download" in url for url in asked) and web.token not in "".join(asked)
    assert browser.errors() == []


def test_a_running_log_stays_where_its_reader_is(runner, rendezvous, browser):
    start_job(runner, f"""
        - run: |
            seq -f 'first %g' 400; {rendezvous.gate("first")}
            seq -f 'second %g' 20; {rendezvous.gate("second")}
            seq -f 'third %g' 50000; {rendezvous.gate("third")}
            echo "::error::broken $((6 * 7))"; exit 1
        """)
    rendezvous.wait_for("first")
    runner.serve()
    browser.visit(f"{Web(runner).link}&job=1")
    browser.wait_to_see("#log div", "first 400")
    browser.wait_for(".step[data-state=running]", "seq")
    browser.click("#to-start")
    browser.wait_to_see("#log .marked", "Set up job")
    rendezvous.open("first")
    browser.wait_for("#log div", "second 20")
    assert browser.in_view("#log .marked") == ["Set up job"]

    browser.click("#to-end")
    browser.wait_to_see("#log div", "second 20")
    rendezvous.open("second")
    browser.wait_to_see("#log div", "third 50000")
    rendezvous.open("third")
    browser.wait_to_see("#cause button", "broken 42")
    browser.wait_for("#log-state", "ended")
    assert browser.errors() == []
