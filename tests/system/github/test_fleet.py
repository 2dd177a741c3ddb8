"""Many jobs on shared GPUs: a fleet under failing calls, and one node with two forges."""

import collections
import random

from fixtures.github.faults import PASSING
from fixtures.github.standin import ORGANISATION
from fixtures.runner import WORKFLOW
from fixtures.support import PATIENCE, wait_until

SIZES = [1] * 100 + [2] * 55 + [4] * 30 + [8] * 15
LINE = "a line of the log, long enough to fill a block soon, number"


def line_count(number):
    """Every fiftieth log takes more than one block."""
    return 30000 if number % 50 == 0 else 20 + number


def queue_job(github, rendezvous, number, size):
    def note(event):
        return rendezvous.signal("events", f"{event} {number} $NODE $GPU_RUNNER_GPUS")

    script = f"""
        {note("start")}
        seq -f '{LINE} %g' {line_count(number)}
        sleep 0.2
        {note("end")}
        """
    return github.queue([{"name": "Work", "run": script}], [f"gpu-{size}"], name=f"job{number}")


def follow(events):
    """Checks that no GPU had two jobs. Returns each job's starts and each node's most jobs."""
    holders, starts, most = {}, collections.defaultdict(list), collections.Counter()
    for event, number, node, gpus in map(str.split, events):
        lease = {(node, gpu) for gpu in gpus.split(",")}
        if event == "end":
            assert {holders.pop(gpu) for gpu in lease} == {number}
            continue
        assert not lease & set(holders), f"job {number} shares a GPU: {holders}"
        holders.update(dict.fromkeys(lease, number))
        starts[int(number)].append(len(lease))
        most[node] = max(most[node], len({job for gpu, job in holders.items() if gpu[0] == node}))
    return starts, most


def wait_while_jobs_end(github):
    """Gives up only when nothing has ended for a long time."""
    while left := len(github.dispatcher.open):
        wait_until(lambda: len(github.dispatcher.open) < left or github.violations,
                   f"one of {github.dispatcher.open[:10]} to end", PATIENCE)
        assert not github.violations


def test_three_nodes_finish_200_jobs_while_calls_fail(make_github, make_runner, node, rendezvous):
    # If GitHub refused a second acquirejob, a lost answer would lose the job for any client.
    github = make_github(requeue_after=5, stale_after=3, repeat_acquire=True)
    nodes = [node, make_runner(), make_runner()]
    for number, each in enumerate(nodes):
        each.machine = node.machine
        each.configure(node={"name": f"node{number}"}, job={"env": {"NODE": f"node{number}"}},
                       github={"glance_interval": "1s"})
        github.register(each, token=github.personal_token(), scope=ORGANISATION)
    github.faults.at_random(0.05, seed=4)
    for each in nodes:
        each.serve()

    sizes = random.Random(4).sample(SIZES, len(SIZES))
    jobs = [queue_job(github, rendezvous, number, size) for number, size in enumerate(sizes)]
    wait_while_jobs_end(github)

    assert [job for job in jobs if job.conclusion != "succeeded"] == []
    assert all(job.scale_set for job in jobs)
    starts, most = follow(rendezvous.arrivals("events"))
    # Each job started once, the largest too, and on as many GPUs as it asked for.
    assert starts == {number: [size] for number, size in enumerate(sizes)}
    # The largest did not have to wait for the smaller ones to run out.
    assert [sizes[number] for number in starts][:150].count(8) >= 5
    assert len(most) == 3 and min(most.values()) > 1
    for number, job in enumerate(jobs):
        whole = [f"{LINE} {count}" for count in range(1, line_count(number) + 1)]
        for log in (job.log(), job.log("Work")):
            assert [line for line in log if line.startswith(LINE)] == whole, job
    faults = [request.fault for request in github.requests if request.fault]
    assert set(faults) == set(PASSING) and len(faults) > 0.04 * len(github.requests)
    assert all(each.daemon.poll() is None for each in nodes)


def test_one_node_serves_github_and_gitea_from_the_same_gpus(github, gitea, node, rendezvous):
    def gitea_job(name, size):
        return f"""
          {name}:
            runs-on: gpu-{size}
            steps:
              - run: {rendezvous.gate(name, "$GPU_RUNNER_GPUS")}"""

    def gpus_of(name):
        return set(rendezvous.wait_for(name)[0].split(","))

    node.configure(github={"glance_interval": "1s"})
    node.register(gitea)
    github.register(node, token=github.personal_token())
    node.serve()
    repository = gitea.repository({WORKFLOW: f"""
        on: push
        jobs:{gitea_job("tea", 4)}
        """})
    half = github.queue([rendezvous.gate("hub", "$GPU_RUNNER_GPUS")], ["gpu-4"])
    assert len(gpus_of("tea")) == len(gpus_of("hub")) == 4
    assert not gpus_of("tea") & gpus_of("hub")

    # The whole node is free only when the other forge's job has ended too.
    whole = github.queue([rendezvous.signal("whole", "$GPU_RUNNER_GPUS")], ["gpu-8"])
    rendezvous.open("hub")
    assert half.wait().conclusion == "succeeded"
    whole.wait("assigned")
    github.wait_for_calls("set_poll", len(github.calls("set_poll")) + 5)
    assert not rendezvous.arrivals("whole")
    rendezvous.open("tea")
    assert repository.result("tea") == "success"
    assert whole.wait().conclusion == "succeeded"
    assert gpus_of("whole") == gpus_of("tea") | gpus_of("hub")
    # Polls that were dropped because the capacity changed are no trouble to report.
    assert "cannot take jobs" not in node.log()
