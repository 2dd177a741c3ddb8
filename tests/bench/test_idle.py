"""What a daemon with 16 GPUs costs while it waits for jobs."""

import time

from fixtures.gpus import NvidiaDriver
from fixtures.job import workflow_of
from fixtures.meters import MIB, cpu_seconds, own_processes, resident_memory, total_of
from fixtures.runner import WORKFLOW
from fixtures.support import wait_until

# Each idle GPU is read once in this time, and each poll of GitHub ends.
WINDOW = 66


def serve_16_gpus(node):
    driver = NvidiaDriver(node.folder / "driver", 16).install(node)
    node.serve()
    assert len(node.status()["gpus"]) == 16
    return driver


def hold_memory(bench, what, daemon):
    processes = own_processes(daemon)
    bench.hold(f"{what}, MiB of the daemon (RSS)", total_of(processes[0], "Rss") / MIB, at_most=25)
    bench.hold(f"{what}, MiB of all {len(processes)} processes (PSS)",
               sum(total_of(process, "Pss") for process in processes) / MIB,
               f"{resident_memory(daemon) / MIB:.1f} with shared libraries in full", at_most=25)


def test_an_idle_daemon(bench, root, make_runner, github, gitea):
    """One node for each forge, with the default pools and intervals, after a job. The GPUs are
    those of the stand-in for NVML, so what a real driver's library costs is not in the figures."""
    nodes = {"GitHub": make_runner(), "Gitea": make_runner()}
    github.register(nodes["GitHub"], token=github.personal_token())
    nodes["Gitea"].configure(gitea={"poll_interval": "2s"})
    nodes["Gitea"].register(gitea)
    drivers = [serve_16_gpus(node) for node in nodes.values()]
    assert github.queue(["true"], ["gpu-2"]).wait().conclusion == "succeeded"
    gitea.repository().commit({WORKFLOW: workflow_of("- run: 'true'", label="gpu-2")})
    for node in nodes.values():
        wait_until(lambda: node("history", "--json", "--result", "success").json["count"] == 1
                   and not node.status()["jobs"], "the job to end")
    # The result is still on its way to the forge.
    time.sleep(2)

    readings = [driver.folder / "15" / "readings" for driver in drivers]
    for file in readings:
        file.write_text("")
    before = {forge: cpu_seconds(node.daemon.pid) for forge, node in nodes.items()}
    time.sleep(WINDOW)
    for forge, node in nodes.items():
        used = cpu_seconds(node.daemon.pid) - before[forge]
        hold_memory(bench, f"idle with 16 GPUs on {forge}", node.daemon.pid)
        bench.hold(f"idle with 16 GPUs on {forge}, % of a core", 100 * used / WINDOW,
                   f"{used * 1000:.0f} ms in {WINDOW} s", at_most=0.1)
    assert all(file.stat().st_size > 0 for file in readings), "the GPUs were not watched"
