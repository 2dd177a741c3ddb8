"""The page while jobs from Gitea wait and run, and the other views of such a job."""

import json
import re
import signal

from fixtures.browser import DESKTOP, ENTER, PHONE, TAB
from fixtures.health import nvidia_node
from fixtures.job import start_job, workflow_of
from fixtures.runner import WORKFLOW
from fixtures.ssh import Person
from fixtures.support import wait_until
from fixtures.web import Web, promtool

MARKUP = '<img src=x onerror="alert(1)">\\'


def test_the_page_shows_a_running_job_and_its_live_log(daemon, gitea, rendezvous, browser):
    web = Web(daemon)
    steps = f"""
        - run: |
            printf '\\033[31m%s\\033[0m\\n' "<b>$((6 * 7))</b>"
            {rendezvous.gate("first")}
            echo "then $((7 * 7))"
            {rendezvous.gate("second")}
            echo 'int a;' >a.c; for _ in 1 2 3 4; do cc -c a.c; done
        """
    workflow = workflow_of(steps, f"name: {json.dumps(MARKUP)}", label="gpu-2")
    browser.visit(web.link)
    browser.wait_for("#jobs", "No jobs")
    assert web.token not in browser.evaluate("location.href")
    repository = gitea.repository({WORKFLOW: workflow})

    browser.wait_for(".gpu[data-state=leased]", MARKUP)
    assert [MARKUP in card for card in browser.texts(".gpu[data-state=leased]")] == [True] * 2
    browser.wait_for(".bar[data-state=running]", MARKUP)
    assert browser.texts(".bar[data-state=running]") == [f"#1 {MARKUP}"] * 2
    browser.click("a.gpu")
    browser.wait_for("#log .c1", "<b>42</b>")
    assert browser.texts("#job-title") == [f"#1 {MARKUP}"]
    assert "then 49" not in browser.texts("#log div")
    rendezvous.open("first")
    wait_until(lambda: "then 49" in browser.in_view("#log div"), "the next line")
    assert browser.texts("#log div").count("<b>42</b>") == 1
    assert browser.texts("#log-state") == ["live"]

    rendezvous.open("second")
    browser.wait_for("#log-state", "ended")
    browser.wait_for("#job .heading .badge", "success")
    browser.click("#back")
    browser.wait_for(".bar[data-state=success]", MARKUP)
    browser.wait_for("#repositories", repository.full_name)
    browser.wait_for("#caches", "75% of 4")
    assert browser.evaluate("document.querySelectorAll('main img, main b').length") == 0
    assert browser.errors() == []
    loaded = browser.evaluate("performance.getEntriesByType('resource').map(e => e.name)")
    assert loaded and all(url.startswith(f"{web.url}/") for url in loaded)

    backgrounds = set()
    for scheme in "light", "dark":
        browser.prefer(scheme)
        backgrounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_metrics_name_a_job_as_text_and_only_to_the_operator(node, gitea, rendezvous):
    # Only such a job reaches the host's loopback.
    node.configure(pool_defaults={"network": "host"})
    node.register(gitea)
    node.serve()
    web = Web(node)
    wait_until(lambda: web.get("/readyz").status == 200, "the node to be ready")
    paths = "metrics api/status api/history api/failures api/log?job=1"
    steps = f"""
        - run: |
            for path in {paths}; do curl -s --noproxy '*' {web.url}/$path; done > seen
            found=$(grep -c -e onerror -e project- seen || true)
            {rendezvous.gate("held", "$found $(grep -c 'needs the token' seen)")}
        """
    repository = gitea.repository(
        {WORKFLOW: workflow_of(steps, f"name: {json.dumps(MARKUP)}", label="gpu")})
    assert rendezvous.wait_for("held") == ["0 4"]

    ((holder, _),) = web.samples("gpu_holder_info")
    assert (holder["name"], holder["repository"]) == (MARKUP, repository.full_name)
    assert web.metric("gpu_state", gpu=holder["gpu"], state="leased") == 1
    assert web.metric("jobs", pool="mi300x-1gpu", state="running") == 1
    promtool("check", "metrics", stdin=web.get("/metrics", web.token).text)
    rendezvous.open("held")
    assert repository.result(MARKUP) == "success"
    assert web.metric("repository_gpu_seconds_total", repository=repository.full_name) > 0
    assert repository.name not in web.get("/metrics").text


def test_a_job_on_demand_is_on_a_gpu_only_while_it_has_it(root, node, gitea, rendezvous, browser):
    node.configure(pool=[{"name": "gpu-8", "gpus": 8, "hold": "use"}])
    node.register(gitea)
    node.serve()
    web = Web(node)

    def start(name):
        steps = f"""
            - run: |
                {rendezvous.gate(f"{name}-prepares")}
                exec 4<>"$GPU_RUNNER_SIMULATED_GPU"
                {rendezvous.gate(f"{name}-tests")}
            """
        files = {WORKFLOW: workflow_of(steps, f"name: {name}", label="gpu-8")}
        repository = gitea.repository(files)
        rendezvous.wait_for(f"{name}-prepares")
        return repository

    def phases():
        return [(job["state"], job["phase"]) for job in node.status()["jobs"]]

    browser.visit(web.link)
    first, second = start("first"), start("second")
    browser.wait_for("#figures", "2 preparing")
    assert phases() == [("running", "preparing")] * 2 and browser.texts(".bar") == []

    rendezvous.open("first-prepares")
    rendezvous.wait_for("first-tests")
    rendezvous.open("second-prepares")
    browser.wait_for(".job .badge[data-state=waiting_for_gpus]", "waiting for GPUs")
    assert browser.texts(".job .badge") == ["on GPUs", "waiting for GPUs"]
    assert browser.texts(".bar") == ["#1 first"] * 8
    browser.wait_for(".job:last-child .why", "Waits for 8 GPUs, held by job 1")
    assert phases() == [("running", "on_gpus"), ("running", "waiting_for_gpus")]
    assert "waiting for GPUs" in node("status").out
    assert web.metric("gpu_jobs", pool="gpu-8", phase="waiting_for_gpus") == 1

    rendezvous.open("first-tests")
    rendezvous.open("second-tests")
    assert (first.result("first"), second.result("second")) == ("success", "success")
    wait_until(lambda: len(browser.texts(".bar[data-state=success]")) == 16, "both jobs' bars")
    # The jobs ran side by side, but their bars follow each other. These are percentages.
    (first_end, _), (second_end, second_width) = browser.evaluate(
        "[...document.querySelector('.track').children]"
        ".map(bar => [100 - parseFloat(bar.style.right), parseFloat(bar.style.width)])")
    assert first_end <= second_end - second_width + 0.001
    browser.visit(f"{web.url}/#job=2")
    browser.wait_for(".step .use", "GPU open")
    (use,) = [text for text in browser.texts(".step .use") if "waited" in text]
    assert re.fullmatch(r"GPU open [\d.]+s · waited [\d.]+s for GPUs", use)
    assert browser.errors() == []

    waited = node("history", "--json", "--name", "second").json["jobs"][0]
    step = waited["steps"][1]
    assert 0 < step["gpu_wait_seconds"] <= min(step["seconds"], waited["gpu_wait_seconds"])
    assert web.metric("gpu_wait_seconds_total", pool="gpu-8") >= waited["gpu_wait_seconds"]


def test_the_page_shows_what_is_drained(node, browser):
    node.serve()
    browser.visit(Web(node).link)
    node("drain", "2", "--reason", MARKUP)
    browser.wait_for(".gpu[data-state=drained]", MARKUP)
    node("drain", "--reason", "new driver")
    browser.wait_for("#states", "drained")
    browser.wait_for("body", "takes no jobs: it is drained (new driver)")
    assert browser.errors() == []


def held_job(gitea, rendezvous, gate, label="gpu", name="tests"):
    steps = f"- name: Hold\n  run: |\n    {rendezvous.gate(gate)}"
    return gitea.repository({WORKFLOW: workflow_of(steps, f"name: {name}", label=label)})


def test_updates_keep_the_focus_and_lose_no_click(daemon, gitea, rendezvous, browser):
    for gate in "first", "second":
        held_job(gitea, rendezvous, gate, "gpu-4")
        rendezvous.wait_for(gate)
    browser.visit(Web(daemon).link)
    browser.wait_for(".bar", "#2")
    # They have one name.
    assert sorted(set(browser.texts(".bar"))) == ["#1 tests", "#2 tests"]
    assert [f"#{1 + n // 4} tests" in card
            for n, card in enumerate(sorted(browser.texts(".gpu"), key=lambda text: "#2" in text))
            ] == [True] * 8

    # An update comes every second, so one falls between press and release.
    for target, job in (".job", 1), (".bar[href='#job=2']", 2):
        browser.click(target, hold=1500)
        browser.wait_for("#job-title", f"#{job} tests")
        browser.go("back")
        browser.wait_for("#jobs", "#1")

    browser.evaluate("document.getElementById('period').focus()")
    browser.press(TAB)
    assert not browser.evaluate("document.activeElement.matches('.bar')")

    browser.evaluate("document.querySelector('.job').focus()")
    before = browser.focused()
    wait_until(lambda: browser.focused() != before, "the job's age to change")
    # The row moves below that of the job which still runs.
    rendezvous.open("first")
    browser.wait_for(".job:last-child", "success")
    browser.press(ENTER)
    browser.wait_for("#job-title", "#1 tests")
    assert browser.errors() == []


def test_a_log_is_live_only_while_the_daemon_answers(daemon, gitea, rendezvous, browser):
    held_job(gitea, rendezvous, "held")
    rendezvous.wait_for("held")
    browser.visit(f"{Web(daemon).link}&job=1")
    browser.wait_for("#log-state", "live")
    # As when a cable is cut: no error comes, and no answer.
    daemon.daemon.send_signal(signal.SIGSTOP)
    try:
        browser.wait_for("#log-state", "not connected")
        assert "does not answer" in browser.texts("#notices")[0]
    finally:
        daemon.daemon.send_signal(signal.SIGCONT)
    browser.wait_for("#log-state", "live")
    assert browser.texts("#notices p") == []
    rendezvous.open("held")
    browser.wait_for("#log-state", "ended")


def test_a_held_gpu_is_in_use_also_in_quarantine(runner, gitea, rendezvous, browser):
    driver = nvidia_node(runner, fault_grace="10m")
    runner.register(gitea)
    runner.serve()
    held_job(gitea, rendezvous, "held")
    rendezvous.wait_for("held")
    browser.visit(Web(runner).link)
    driver.raise_xid(0, 79)
    browser.wait_for(".gpu[data-state=quarantined]", "#1 tests")
    assert browser.texts(".figure")[0] == "GPUs in use1of 2 · 1 out of service"
    rendezvous.open("held")
    browser.wait_for(".figure", "GPUs in use0of 2")


def test_a_job_shows_its_origin_its_step_and_its_debug_session(node, gitea, rendezvous, browser,
                                                               scratch):
    branch = "<b>x</b>&amp;" + "long_" * 16
    node.configure(pool=[{"name": "gpu-8", "gpus": 8, "debug_on_failure": True},
                         {"name": "cpu", "gpus": 0}])
    person = Person(scratch, "alice")
    node.configure(debug={"address": "127.0.0.1", "authorized_keys": person.public_key})
    node.register(gitea)
    node.serve()
    steps = f"- name: {json.dumps(MARKUP)}\n  run: |\n    {rendezvous.gate('held')}; exit 1"
    repository = gitea.repository({"README": ""})
    repository.commit({WORKFLOW: workflow_of(steps, label="gpu-8")}, new_branch=branch)
    browser.resize(*PHONE)
    browser.visit(Web(node).link)
    browser.wait_for(".job .why", f"Step: {MARKUP}")
    assert browser.texts(".job .what .muted") == [
        f"{repository.full_name} · {branch} · {gitea.user} · gpu-8"]
    assert browser.texts("#full-pools")[0].startswith("No room in gpu-8. ")
    assert not browser.scrolls_sideways()

    rendezvous.open("held")
    browser.wait_for(".job .badge", "debug session")
    browser.click(".job")
    browser.wait_for("#activity", "A debug session is open")
    browser.wait_for("#job .about", branch)
    assert not browser.scrolls_sideways()
    assert browser.evaluate("document.querySelectorAll('main img, main b').length") == 0


def test_a_second_try_is_shown_apart_from_the_first(runner, gitea, rendezvous, browser):
    driver = nvidia_node(runner)
    runner.configure(pool_defaults={"retry_on_gpu_fault": True})
    runner.register(gitea)
    runner.serve()
    steps = f"""
        - name: Test
          run: |
            if [ "$GPU_RUNNER_GPUS" = {driver.addresses[0]} ]; then
              {rendezvous.gate("first")}; echo "error: first" | tr f F
            else
              {rendezvous.gate("second")}; echo "error: second" | tr s S
            fi
            exit 1
        """
    repository = gitea.repository({WORKFLOW: workflow_of(steps, label="gpu")})
    browser.visit(Web(runner).link)
    rendezvous.wait_for("first")
    driver.raise_xid(0, 79)
    rendezvous.open("first")
    rendezvous.wait_for("second")
    browser.wait_for(".job .why", "Step: Test (second try) · Second try")
    browser.wait_for(".job .badge", "GPU fault")
    assert browser.texts(".job .badge") == ["on GPUs", "GPU fault"]
    assert browser.texts("#failures a") == []
    for options in [], ["--failed"]:
        assert runner("logs", "1", "--json", *options).json["result"] is None

    browser.click(".job")
    browser.wait_for(".step[data-state=running]", "Test (second try)")
    assert browser.texts("#cause") == []
    rendezvous.open("second")
    browser.wait_for("#cause", "Verdict: the job's own failure")
    assert browser.texts("#cause h2") == ["Failed step: Test (second try)"]
    assert browser.texts("#cause button")[0] == "error: Second"
    assert repository.result("main") == "failure"
    assert "error: First" not in runner("logs", "1", "--failed").out
    for step in "2", "test":
        steps = runner("logs", "1", "--json", "--step", step).json["steps"]
        assert [each["name"] for each in steps] == ["Test", "Test (second try)"]
    assert browser.errors() == []


def test_the_log_goes_on_following_when_a_step_fails(runner, rendezvous, browser):
    start_job(runner, f"""
        - run: |
            seq -f 'first %g' 400; {rendezvous.gate("fail")}
            seq -f 'second %g' 300; exit 1
        - if: always()
          run: |
            {rendezvous.gate("late")}
            seq -f 'late %g' 100; {rendezvous.gate("end")}
        """)
    rendezvous.wait_for("fail")
    runner.serve()
    browser.resize(*DESKTOP)
    browser.visit(f"{Web(runner).link}&job=1")
    browser.wait_to_see("#log div", "first 400")
    rendezvous.open("fail")
    wait_until(lambda: browser.texts("#cause h2"), "the cause")
    rendezvous.open("late")
    wait_until(lambda: "late 100" in browser.in_view("#log div"), "the newest line in view")
