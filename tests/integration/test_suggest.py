"""`plan --suggest`: the settings that it writes are used, and then judged by what they do."""

import json
import tomllib

import pytest

from fixtures.host import arrange_host, need_owner_mapping
from fixtures.runner import EIGHT_GPUS, WORKFLOW
from fixtures.support import ROOT, write_files

EIGHT_H100 = ROOT / "examples/machines/8x-h100.xml"


@pytest.fixture
def suggest(runner):
    """Suggests for a workflow text, checks the result alone, and appends it to the settings."""
    runner.machine = EIGHT_GPUS

    def make(workflow, *arguments, files=None, status=0):
        write_files(runner.folder, {WORKFLOW: workflow, **(files or {})})
        return adopt(runner, ".", *arguments, status=status)

    return make


def adopt(runner, *arguments, status=0):
    before = runner.config.read_text()
    document = runner("plan", "--suggest", "--json", *arguments, status=status).json
    for settings in (document["settings"], before + document["settings"]):
        runner.config.write_text(settings)
        runner("config", "check")
    return {**document, "toml": tomllib.loads(document["settings"])}


def workflow_for(*runs_on, **more):
    """One job for each, named j0, j1 and so on, from line 3."""
    jobs = [{"runs-on": each, "steps": [{"run": "true"}], **more} for each in runs_on]
    return "on: push\njobs:\n" + "".join(
        f"  j{number}: {json.dumps(job)}\n" for number, job in enumerate(jobs))


def sizes(runner, *runs_on):
    """What `plan` gives each with the settings in force."""
    write_files(runner.folder, {"sizes.yml": workflow_for(*runs_on)})
    return [job["gpus"] for job in runner("plan", "--json", "sizes.yml").json["jobs"]]


def remarks(document, kind):
    return [(each["file"], each["line"], each["message"]) for each in document[kind]]


def pool_of(document, label):
    return next(pool for pool in document["toml"]["pool"] if label in pool.get("labels", []))


# Model-labelled: every runs-on for self-hosted Linux on x86-64 that the files spell out.
PROJECTS = {
    "ROCm_TheRock": (EIGHT_GPUS, {
        "aws-linux-scale-rocm-prod": 0, "azure-linux-scale-rocm": 0,
        "linux-gfx942-1gpu-ccs-csp-ossci-rocm": 1, "linux-gfx942-8gpu-ossci-rocm": 8}),
    "iree-org_iree": (EIGHT_GPUS, {
        "azure-linux-scale": 0, "self-hosted persistent-cache Linux X64": 0,
        "self-hosted persistent-cache Linux X64 threadripper": 0,
        "Linux X64 iree-w7900": 1, "Linux X64 iree-r9700": 1, "Linux X64 gfx1100": 1,
        "Linux X64 gfx1201": 1, "Linux X64 rdna3": 1, "Linux X64 gfx1100 persistent-cache": 1,
        "Linux X64 gfx1201 persistent-cache": 1, "Linux X64 rdna3 persistent-cache shark10-ci": 1,
        "self-hosted environment=prod gpu os-family=Linux": 1,
        "Linux X64 iree-w7900x2 persistent-cache": 2}),
    "llvm_torch-mlir": (EIGHT_H100, {
        "torch-mlir-cpubuilder-manylinux-x86-64": 0, "torch-mlir-cpubuilder-linux-x86-64-scale": 0,
        "a100": 1}),
    "NVIDIA_cccl": (EIGHT_H100, {
        "linux-amd64-cpu4": 0, "linux-amd64-cpu16": 0, "linux-amd64-cpu16m": 0,
        "linux-amd64-cpu32": 0, "linux-amd64-cpu32m": 0, "linux-amd64-gpu-rtxa6000-latest-1": 1}),
}


@pytest.mark.parametrize("project", PROJECTS)
def test_each_self_hosted_linux_job_of_a_real_project_gets_its_size(runner, data, project):
    runner.machine, expected = PROJECTS[project]
    folder = data / "real-workflows" / project
    document = adopt(runner, folder)
    served = {" ".join(each["runs_on"]) for each in document["runners"] if each["pool"]}
    assert served == set(expected)
    assert dict(zip(expected, sizes(runner, *map(str.split, expected)))) == expected
    for file in (folder / ".github/workflows").iterdir():
        for job in runner("plan", "--json", file, cwd=folder).json["jobs"]:
            if "no pool has" in (job["reason"] or "") or "no one pool" in (job["reason"] or ""):
                assert any(word in " ".join(job["runs_on"]) for word in ("arm", "c7g")), job
    assert adopt(runner, folder)["toml"] == {}


# Each with its GPUs, and whether that is a guess.
LABELS = {
    "linux-mi325-8gpu-ossci": (8, False), "linux-amd64-gpu-h100-latest-1": (1, False),
    "linux.g5.12xlarge.nvidia.gpu": (4, False), "linux.g5.4xlarge.nvidia.gpu": (1, False),
    "linux.g4dn.metal.nvidia.gpu": (8, False), "linux.8xlarge.nvidia.gpu": (2, True),
    "2-gpu-runner": (2, False), "8-gpu-h200": (8, False), "1-gpu-5090": (1, False),
    "4xH100": (4, False), "8x-a100": (8, False), "L20x8": (8, False), "mi300x": (1, True),
    "linux.rocm.gpu.4": (4, False), "linux.aws.h100.8": (8, True), "a100-80gb": (1, True),
    "linux-x86-g2-48-l4-4gpu": (4, False), "a2-highgpu-2g": (2, False), "multi-gpu": (2, True),
    "single-gpu": (1, False), "ubuntu-22.04-gpu": (1, True), "cuda-12-gpu": (1, True),
    "linux-x86-64-gpu": (1, True), "gpu-t4-4-core": (1, True), "rocm": (1, True),
    "linux.12xlarge": (0, True), "azure-linux-scale-rocm": (0, True), "amd-epyc": (0, True),
    "linux-amd64-cpu16": (0, False), "big-no-gpu": (0, False), "cuda-build-cpu": (0, False),
}


def test_sizes_are_read_from_labels_and_guesses_are_marked(suggest):
    document = suggest(workflow_for(*LABELS))
    assert {each["runs_on"][0]: (each["gpus"], each["guess"])
            for each in document["runners"]} == LABELS
    assert "size is a guess" in document["settings"]


def test_a_job_s_own_use_of_a_gpu_decides_where_labels_do_not(suggest):
    document = suggest(workflow_for("box", "linux.2xlarge", "self-hosted",
                                    steps=[{"run": "rocm-smi"}]))
    assert [each["gpus"] for each in document["runners"]] == [1, 0, 1]
    assert document["settings"].replace("\n#  ", "").count("The size is a guess") == 3
    known = suggest(workflow_for("gpu-2"))
    assert "'mi300x-2gpu' with 2 GPUs is there already" in known["settings"]


def test_labels_are_found_through_matrices_inputs_conditions_and_calls(runner, suggest):
    document = suggest("""
        on:
          push:
          workflow_dispatch:
            inputs:
              size: {type: choice, options: ["2", "4"]}
        jobs:
          owner:
            runs-on: ${{ github.repository_owner == 'acme' && 'own-1gpu' || 'ubuntu-24.04' }}
            outputs: {fixed: out-8gpu, computed: "${{ steps.a.outputs.label }}"}
            steps: [run: 'echo "runner=script-2gpu" >>$GITHUB_OUTPUT']
          chosen: {runs-on: "pick-${{ inputs.size }}gpu", steps: [run: "true"]}
          legs:
            needs: owner
            strategy:
              matrix:
                python: ${{ fromJSON(needs.owner.outputs.computed) }}
                on: [leg-1gpu, "${{ needs.owner.outputs.fixed }}", "${{ vars.MORE }}"]
            uses: ./.github/workflows/called.yml
            with: {label: "${{ matrix.on }}"}
          late: {needs: owner, runs-on: "${{ needs.owner.outputs.computed }}", steps: [run: "true"]}
          prefixed: {runs-on: "${{ vars.PREFIX }}linux.4gpu", steps: [run: "true"]}
          remote: {uses: acme/infra/.github/workflows/job.yml@v1, with: {runner: far-2gpu}}
          grouped: {runs-on: {group: org/lab-4gpu}, steps: [run: "true"]}
        """, "--var", "MORE=var-2gpu", files={".github/workflows/called.yml": """
        on: {workflow_call: {inputs: {label: {type: string, default: usual-1gpu}}}}
        jobs:
          inner: {runs-on: [self-hosted, "${{ inputs.label }}"], steps: [run: "true"]}
        """})
    expected = {"own-1gpu": 1, "pick-2gpu": 2, "pick-4gpu": 4, "leg-1gpu": 1, "out-8gpu": 8,
                "var-2gpu": 2, "usual-1gpu": 1, "script-2gpu": 2, "linux.4gpu": 4, "far-2gpu": 2}
    assert dict(zip(expected, sizes(runner, *expected))) == expected
    assert len(document["runners"]) == len(expected) + 2
    assert sizes(runner, {"group": "lab-4gpu"}, "gpu-2", "cpu") == [4, 2, 0]
    assert [(line, text.split(",")[0]) for _, line, text in remarks(document, "unknown")] == [
        (20, "runs-on depends on needs.owner.outputs.computed"),
        (21, "runs-on depends on vars.PREFIX"),
        (22, "the jobs of acme/infra/.github/workflows/job.yml are in another repository")]
    assert "ubuntu-24.04 are left to GitHub" in document["settings"]


def test_labels_on_their_way_to_an_unknown_runs_on_get_a_pool_and_its_needs(suggest):
    document = suggest("""
        on: push
        jobs:
          prepare:
            runs-on: cpu
            outputs: {matrix: "${{ steps.set.outputs.matrix }}"}
            env: {USUAL_RUNNER: env-1gpu}
            steps:
              - run: |
                  echo 'matrix=[["self-hosted", "gfx942"], ["macos-14"]]' >>$GITHUB_OUTPUT
                  echo "runner: ready"
          test:
            needs: prepare
            uses: ./.github/workflows/called.yml
            with: {matrix: '{include: [{runner: "${{ vars.PREFIX }}json-1gpu"}]}'}
        """, files={".github/workflows/called.yml": """
        on: {workflow_call: {inputs: {matrix: {type: string}}}}
        jobs:
          inner: {runs-on: "${{ vars.ANY }}", steps: [uses: acme/app/.github/actions/own@main]}
        """, ".github/actions/own/action.yml": """
        runs: {using: composite, steps: [{shell: bash, run: ls /no-such-data/x}]}
        """})
    pool = pool_of(document, "gfx942")
    assert pool["labels"] == ["env-1gpu", "gfx942", "json-1gpu"]
    assert pool["volumes"] == ["no-such-data"]
    assert "labels are a guess" in document["settings"].replace("\n#  ", "")


def test_what_no_setting_can_give_is_listed_with_its_place(runner, suggest):
    causes = {"windows-2022": "Windows", "macos-14": "macOS", "linux.arm64.2xlarge": "Arm",
              "2xH100": "NVIDIA", "big-16gpu": "16 GPUs, and this node has 8 mi300x",
              "linux.google.tpuv7x.1": "TPU"}
    document = suggest(workflow_for(*causes))
    listed = remarks(document, "impossible")
    assert [(file, line) for file, line, _ in listed] == [(WORKFLOW, 3 + n) for n in range(6)]
    assert all(cause in text for (_, _, text), cause in zip(listed, causes.values()))
    assert document["toml"] == {} and f"{WORKFLOW}:7\n" in document["settings"]


def test_on_a_node_of_several_models_the_label_picks_one(runner, suggest, data):
    runner.machine = data / "gpu-machines/hwloc/mixed-vendors.xml"
    models = {gpu["vendor"]: gpu["model"] for gpu in runner("gpus", "--json").json["gpus"]}
    document = suggest(workflow_for("x-cuda-gpu", "x-rocm-gpu", "x-gpu"))
    assert pool_of(document, "x-cuda-gpu")["model"] == models["nvidia"]
    assert pool_of(document, "x-rocm-gpu")["model"] == models["amd"]
    assert "model" not in pool_of(document, "x-gpu")


@pytest.mark.parametrize("existing, kept", [
    ('[pool_overrides.gpu-2]\nlabels = ["mine"]\n', {"mine": 2, "mi300x-2gpu": 2, "cpu": 0}),
    ('[[pool]]\nname = "mine"\ngpus = 3\n', {"mine": 3, "gpu-2": None}),
    ('[pool_defaults]\nvolumes = ["v"]\n[[volume]]\nname = "v"\npath = "/v"\nwritable = true\n',
     {"gpu-2": 2}),
])
def test_settings_that_the_node_has_keep_their_effect(runner, suggest, existing, kept):
    runner.config.write_text(existing)
    suggest(workflow_for("new-4gpu", env={"CACHE": "/no-such-data/x"}))
    assert sizes(runner, "new-4gpu", *kept) == [4, *kept.values()]
    new = next(pool for pool in runner("config", "show", "--json").json["pool"]
               if "new-4gpu" in pool["labels"])
    assert len(new["volumes"]) == (2 if "volumes" in existing else 1)


def test_a_pool_that_serves_the_job_is_changed_and_not_repeated(runner, suggest):
    workflow = workflow_for("gpu-2", steps=[{"run": "echo $KUBE_CPU_REQUEST"}])
    assert suggest(workflow)["toml"] == {
        "pool_overrides": {"mi300x-2gpu": {"env": {"KUBE_CPU_REQUEST": "{{cpu_count}}"}}}}
    runner.config.write_text('[[pool]]\nname = "gpu-2"\ngpus = 2\n')
    document = suggest(workflow)
    assert document["toml"] == {} and "CHANGE BY HAND" in document["settings"]
    assert '#   env.KUBE_CPU_REQUEST = "{{cpu_count}}"' in document["settings"]


def test_a_job_that_fails_runs_with_the_suggested_settings(root, runner, scratch):
    need_owner_mapping("/", scratch)
    write_files(scratch, {"srv/models/weights": "42"})
    arrange_host(runner, f"mount --bind {scratch}/srv /srv")
    runner.machine = EIGHT_GPUS
    project = runner.repository({WORKFLOW: """
        on: push
        jobs:
          a:
            runs-on: lab-2gpu
            env: {TESTS_CACHE: /home/nod/tests-cache}
            steps:
              - uses: actions/checkout@v4
              - {uses: ./.github/actions/prepare, with: {install: true}}
              - run: |
                  touch $TESTS_CACHE/made
                  source /etc/podinfo/gha-gpu-isolation-settings
                  echo "> $ROCR_VISIBLE_DEVICES $(cat /srv/models/weights)"
        """, ".github/actions/prepare/action.yml": """
        inputs: {install: {default: "false"}}
        runs:
          using: composite
          steps: [{if: "inputs.install == 'true'", shell: bash, run: "true && sudo -n true"}]
        """})
    runner("run", WORKFLOW, "--map", "lab-2gpu=gpu-2", cwd=project, status=1)
    assert "action.yml:4 calls sudo" in adopt(runner, project)["settings"].replace("\n#", "")
    assert "> 0,1 42" in runner("run", WORKFLOW, cwd=project).out


@pytest.mark.parametrize("job, image", [
    ({"steps": [{"run": "apt-get update && apt-get install -y git"}]}, "buildpack-deps:noble"),
    ({"steps": [{"run": "if true; then dnf -y install git; fi"}]}, "almalinux:9"),
    ({"container": "debian", "steps": [{"run": "apt-get install git; sudo true"}]}, None),
    ({"steps": [{"run": "docker run debian sh -c 'apt-get install git; sudo true'"}]}, None),
    ({"steps": [{"run": "# sudo true\ncat >f <<END\napt install git\nsudo true\nEND"}]}, None),
    ({"steps": [{"if": "runner.os == 'macOS'", "run": "sudo true"}]}, None),
])
def test_only_a_job_that_expects_to_be_root_gets_an_image(suggest, job, image):
    pool = pool_of(suggest(workflow_for("builder", **job)), "builder")
    assert (pool.get("image"), pool.get("sudo")) == (image, None)


def test_sudo_beside_a_job_that_gets_an_image_is_listed(suggest):
    steps = [{"run": "apt-get install -y git"}, {"run": "sudo true"}]
    document = suggest(workflow_for("builder", steps=steps))
    ((_, line, text),) = remarks(document, "impossible")
    assert line == 3 and text.endswith("name an image that has sudo")


def test_nothing_that_gives_the_node_away_is_set(runner, suggest):
    mounts = ["/", "/root/.ssh", "/var/run/docker.sock", "/var/lib/docker", "/etc", "/no-such-data",
              "/home/nobody-here/.aws"]
    options = " ".join(f"-v {path}:/x{number}" for number, path in enumerate(mounts))
    document = suggest(workflow_for("builder", container={
        "image": "debian", "options": f"{options} --privileged --network host --device /dev/full"}))
    assert pool_of(document, "builder").keys() == {"name", "labels", "gpus", "volumes"}
    assert document["toml"]["volume"] == [
        {"name": "no-such-data", "path": "/no-such-data", "writable": True}]
    left_out = [text for _, _, text in remarks(document, "left_out")]
    assert len(left_out) == 6 and all(" node" in text for text in left_out)


def test_a_workflow_s_text_stays_text(runner, suggest):
    labels = ['a"]\nsudo = true\n[job]\npath = ["x', 'quote"back\\slash #', "a,b", "\x1b[2J\u202e",
              "é" * 100, "x" * 5000, "{{path}}", "\x7f", "\x00"]
    name = '.github/workflows/x\n[job]\nstarted_hook = "\udcff.yml'
    document = suggest(workflow_for(*labels, {"group": 'g"\n[web]'}, {"group": 'g" #'}),
                       files={name: workflow_for("other", env={"DATA": '/data"\n[web]'})})
    assert document["toml"].keys() <= {"pool", "volume"}
    assert not any("sudo" in pool for pool in document["toml"]["pool"])
    assert pool_of(document, labels[1])["labels"] == [labels[1], labels[4], labels[6], "other"]
    assert len(document["impossible"]) == 7
    assert document["settings"].replace("\n", "").isprintable()


def test_a_bad_file_is_named_and_the_rest_is_kept(runner, suggest):
    files = {".github/workflows/bad.yml": "on: push\njobs:\n  a: {step: 1}\n",
             ".github/workflows/caller.yml": workflow_for("caller-4gpu") +
             "  call: {uses: ./.github/workflows/bad.yml}\n"}
    document = suggest(workflow_for("good-2gpu"), files=files, status=2)
    assert {error["file"] for error in document["errors"]} == {".github/workflows/bad.yml"}
    assert sizes(runner, "good-2gpu", "caller-4gpu") == [2, 4]

    runner.config.write_text("")
    output = runner("plan", "--suggest", "gone.yml", WORKFLOW, status=2)
    assert "gone.yml" in output.err and "good-2gpu" in str(tomllib.loads(output.out))
    (runner.folder / "empty").mkdir()
    assert "holds no workflow" in runner("plan", "--suggest", "empty", status=2).err
    assert "--suggest" in runner("plan", WORKFLOW, WORKFLOW, status=2).err


def test_each_mount_of_a_container_is_named_with_its_own_line(runner, suggest):
    document = suggest(f"""on: push
jobs:
  test:
    runs-on: my-2gpu
    container:
      image: x
      volumes:
      - /tmp:/t
      - /home/runner/models:/m
      - /tmp/hf:/h
      - /no-such-data:/d
      - {runner.state}:/s
    steps:
    - run: "true"
""")
    assert f"{WORKFLOW}:11 uses /no-such-data" in document["settings"]
    assert [(line, text.split(",")[0]) for _, line, text in remarks(document, "left_out")][:2] == [
        (9, "it mounts /home/runner/models"), (10, "it mounts /tmp/hf")]
    assert "''" not in document["settings"]
