"""therock-release-windows.yml through `run`."""

from fixtures.job import Journal
from fixtures.throwaway.stand_ins import files_in, publish_actions

FILE = ".github/workflows/release_windows_packages.yml"


def test_the_linux_job_expands_a_matrix_of_jobs_for_another_runner(runner, internet, workflow_text):
    text = workflow_text("therock-release-windows.yml")
    publish_actions(internet, runner, text.partition("  windows_packages:")[0])
    project = internet.repository("ROCm/TheRock", {**files_in("repositories/therock-release"),
                                                   FILE: text.encode()})

    output = runner("run", "--json", FILE, "--event", "workflow_dispatch",
                    "--input", "families=gfx110X,gfx1151,gfx120X", cwd=project, status=1)

    linux, *windows = output.json["jobs"]
    assert (linux["id"], linux["result"]) == ("setup_metadata", "success"), output.err
    assert Journal(runner).said == ["python /Python/3.12/bin/python"]
    assert linux["outputs"]["version"] == "7.0.0.dev0"
    assert linux["outputs"]["cloudfront_url"] == "https://rocm.devreleases.amd.com/v2"
    assert [job["name"] for job in windows] == [
        f"{family}::Build Windows" for family in ("gfx110X", "gfx1151", "gfx120X")]
    for job in windows:
        assert (job["result"], job["steps"]) == ("unrouted", [])
        assert "azure-windows-scale-rocm" in job["reason"] and job["reason"] in output.err
    assert len(list((runner.state / "jobs").iterdir())) == 1
