"""Steps in `container:` and in a pool's image."""

import json
import os
import signal
import subprocess

import pytest

from fixtures.engine import BUSYBOX, on_all_engines, on_engines
from fixtures.images import busybox
from fixtures.job import Journal, run_job, start_job, wait_for_line, workflow_of
from fixtures.support import PATIENCE

IN_BUSYBOX = f"container: {BUSYBOX}"


@on_all_engines
def test_paths_and_variables_are_those_of_the_official_runner(runner, engine):
    runner.configure(job={"env": {"INHERITED": "from the node", "HIDDEN": "node only"}},
                     pool=[{"name": "cpu", "files": {"/etc/podinfo/settings": "FROM_FILE=yes\n"}}])
    job = run_job(runner, """
        - id: first
          env: {AT_START: "${{ github.workspace }}/x", A-B: dash}
          shell: sh -e {0}
          run: |
            echo "> $PWD $GITHUB_WORKSPACE $AT_START"
            echo "> $HOME $RUNNER_TEMP $RUNNER_TOOL_CACHE $GITHUB_EVENT_PATH"
            echo "> $OWN, $INHERITED, ${HIDDEN-unset}, $FROM_FILE, $CI, $GPU_RUNNER_POOL"
            test -s "$GITHUB_EVENT_PATH" && test -S /var/run/docker.sock
            test -s /etc/podinfo/settings
            mkdir "${{ github.workspace }}/tools"
            printf '#!/bin/sh\\necho "> tool"' >tools/tool && chmod +x tools/tool
            echo "$PWD/tools" >>"$GITHUB_PATH"
            echo "answer=42" >>"$GITHUB_OUTPUT"
            echo "::warning file=$PWD/a.c::look"
        - working-directory: /etc
          run: |
            tool
            echo "> $PWD ${{ steps.first.outputs.answer }} ${{ job.container.id != '' }}"
            for n in 1 2 3; do echo "> out"; echo "> err" >&2; done
            exit 7
        """, status=1, keys=f"""
        container:
          image: {BUSYBOX}
          env: {{OWN: own}}
          options: -e INHERITED --env-file /etc/podinfo/settings --shm-size=1g --ipc host
        """)
    workspace = "/__w/project1/project1"
    assert job.said == [
        f"{workspace} {workspace} {workspace}/x",
        "/github/home /__w/_temp /__t /github/workflow/event.json",
        "own, from the node, unset, yes, true, cpu",
        "tool", "/etc 42 true", *["out", "err"] * 3]
    assert ("look", "a.c") in [(each["message"], each["file"]) for each in job.events("annotation")]
    assert job.annotations("error") == ["Process completed with exit code 7."]
    assert [job.steps[1], job.steps[-2]] == [("Initialize containers", "success"),
                                             ("Stop containers", "success")]
    assert engine.leftovers() == []


@on_all_engines
def test_two_jobs_that_ask_for_all_gpus_open_only_their_own(runner, engine, gpu_nodes, rendezvous):
    first, second = gpu_nodes.amd()
    nodes = " ".join(gpu_nodes.nodes.values())
    process = start_job(runner, f"""
        - run: |
            opened=$(for node in /dev/kfd {nodes}; do (: <$node) 2>/dev/null && echo $node; done; :)
            echo ">" $GPU_RUNNER_GPUS ${{ROCR_VISIBLE_DEVICES-unset}} $opened
            {rendezvous.busybox_gate("both")}
        """, label="gpu", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, keys=f"""
        strategy: {{matrix: {{asking: [--gpus all, --device /dev/kfd --device /dev/dri]}}}}
        container: {{image: {BUSYBOX}, options: "${{{{ matrix.asking }}}} --group-add render"}}
        """)
    rendezvous.wait_for("both", 2)
    rendezvous.open("both")
    log = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0, log
    for address in first, second:
        assert f"> {address} unset /dev/kfd {gpu_nodes.nodes[address]}\n" in log
    assert "narrowed" in log


def test_a_pools_image_serves_jobs_that_name_none(runner, engine, gpu_nodes, scratch):
    (address,) = gpu_nodes.amd(1)
    image = engine.load("localhost/pool:1", busybox().plus({"marker": "pool's "}))
    (scratch / "hook.sh").write_text('test -e /marker || echo "> hook outside"')
    runner.configure(pool=[{"name": "gpu", "gpus": 1, "image": image, "env": {"KIND": "pod"}}],
                     job={"started_hook": scratch / "hook.sh"})
    steps = f'- run: \': <{gpu_nodes.nodes[address]}; echo "> $(cat /marker || echo own)$KIND"\''
    assert run_job(runner, steps, label="gpu").said == ["hook outside", "pool's pod"]
    assert run_job(runner, steps, label="gpu", keys=IN_BUSYBOX).said == ["hook outside", "own"]


@pytest.mark.parametrize("user", ["0", "app"])
def test_a_cancel_reaches_every_process_of_the_step_and_leaves_nothing(runner, engine, user):
    process = start_job(runner, """
        - run: setsid sleep 1000 >/dev/null 2>&1 &
        - run: |
            setsid sleep 1001 &
            (env -i sh -c 'trap "" INT TERM; sleep 1002' &)
            trap 'echo "> interrupted"' INT
            echo "> waiting"
            while :; do sleep 1003 || true; done
        - if: always()
          run: echo ">" $(ps -o stat,args | awk '$1 !~ /Z/ && $2 == "sleep" {print $3}')
        """, keys=f"""
        container: {{image: {BUSYBOX}, options: --user {user}, volumes: [scratch:/scratch]}}
        services: {{idle: {{image: {BUSYBOX}, command: sleep 1000}}}}
        """)
    wait_for_line(runner, "> waiting")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) != 0
    job = Journal(runner)
    assert job.said == ["waiting", "interrupted", "1000"]
    assert job.ending["result"] == "cancelled"
    assert engine.leftovers() == []
    assert not list(runner.state.glob("jobs/*/tree"))


@on_engines("podman")
def test_a_cancel_reaches_the_shell_before_the_program_that_it_waits_for(runner, engine):
    """Else the shell starts the next one, and puts off its trap. As text, the ids of that program
    and of many others come before the shell's."""
    def pass_id(number):
        return f"until [ $(sh -c 'echo $$') -ge {number} ]; do :; done"

    process = start_job(runner, f"""
        - run: {pass_id(80)}
        - run: |
            trap 'echo "> interrupted"' INT
            {pass_id(100)}
            (for _ in $(seq 600); do sleep 1000 & done; echo "> waiting") &
            while :; do sleep 1000 || true; done
        """, keys=IN_BUSYBOX)
    wait_for_line(runner, "> waiting")
    process.send_signal(signal.SIGINT)
    process.wait(PATIENCE)
    assert Journal(runner).said == ["waiting", "interrupted"]


def test_an_engine_that_dies_fails_the_step_and_frees_the_gpu(runner, engine, gpu_nodes):
    gpu_nodes.amd(1)
    process = start_job(runner, '- run: echo "> waiting"; sleep 1004', keys=IN_BUSYBOX, label="gpu")
    wait_for_line(runner, "> waiting")
    (server,) = engine.servers_of_jobs()
    os.kill(server, signal.SIGKILL)
    assert process.wait(PATIENCE) == 1
    assert "engine" in Journal(runner).annotations("error")[0]
    assert Journal(runner).ending["verdict"]["kind"] == "runner"
    assert engine.leftovers() == []
    assert run_job(runner, '- run: echo "> $GPU_RUNNER_GPU_COUNT"', label="gpu").said == ["1"]


def test_each_mistake_fails_its_job_with_the_cause(runner, engine):
    no_shell = engine.load("localhost/bare:1", busybox().plus({"bin/.wh.sh": ""}))
    cases = {
        "did you mean '--shm-size'": {"options": "--shm-sise 1g"},
        "pool's `files`": {"options": "--env-file /etc/podinfo/absent"},
        "the pool's devices": {"options": "--device /dev/infiniband/uverbs0"},
        "image with a shell": {"image": no_shell},
    }
    legs = json.dumps([{"image": BUSYBOX, **case} for case in cases.values()])
    done = runner.run(workflow_of('- {if: always(), run: \'echo "> ran"\'}', f"""
        strategy: {{fail-fast: false, matrix: {{include: {legs}}}}}
        container: {{image: "${{{{ matrix.image }}}}", options: "${{{{ matrix.options }}}}"}}
        """), status=1)
    assert [job["result"] for job in done.json["jobs"]] == ["failure"] * len(cases)
    for cause in cases:
        assert cause in done.err
    assert "> ran\n" not in done.err
    assert engine.leftovers() == []


def test_containers_work_without_the_sandbox(runner, engine):
    runner.configure(sandbox={"isolation": "none"})
    job = run_job(runner, """
        - uses: actions/checkout@v4
        - run: echo "> $PWD $(cat a.txt) $(ls $(sed -n 's/.*url = //p' .git/config) | grep -x refs)"
        """, keys=IN_BUSYBOX, files={"a.txt": "content"})
    assert job.said == ["/__w/project1/project1 content refs"]
    assert engine.leftovers() == []
