"""torch-mlir-build-and-test.yml through `run`, with an event in its empty `on:`."""

import re

from fixtures.job import Journal
from fixtures.throwaway.stand_ins import files_in, image_of, publish_actions

FILE = ".github/workflows/buildAndTest.yml"


def test_the_a100_job_builds_through_its_own_docker_run(runner, engine, gpu_nodes, internet,
                                                        workflow_text):
    text = workflow_text("torch-mlir-build-and-test.yml")
    text = text.replace("\non:\n", "\non: push\n", 1)
    publish_actions(internet, runner, text)
    llvm = internet.repository("llvm/llvm-project", {"llvm.c": "int llvm(void) { return 2; }\n"})
    project = internet.repository(
        "llvm/torch-mlir", {**files_in("repositories/torch-mlir"), FILE: text.encode()},
        {"externals/llvm-project": llvm})
    driver = gpu_nodes.nvidia(runner, count=1)
    driver.set(0, name="NVIDIA A100-SXM4-80GB")
    image = engine.load("localhost/torch-mlir-ci:1", image_of(["ccache", "gcc"]))
    runner.configure(pool=[{"name": "a100", "model": "a100", "gpus": 1, "sudo": True,
                            "env": {"TM_CI_DOCKER_IMAGE": image}}])

    output = runner("run", "--json", FILE, "--matrix", "os=a100", cwd=project)

    (leg,) = output.json["jobs"]
    assert (leg["name"], leg["gpus"]) == ("build-test (ubuntu-x86_64, a100)", driver.addresses)
    assert [step["result"] for step in leg["steps"]][0] == "success"
    job = Journal(runner)
    assert job.said == ["cache build-- for 0123abc", "in /main_checkout for 0123abc",
                        "built ./llvm.o ./lower.o"]
    statistics = "\n".join(job.lines).partition("ccache --show-stats")[2]
    assert re.search(r"Hits: +2 / +4 .*Misses: +2 / +4", statistics, re.DOTALL), statistics
    assert engine.leftovers() == []
