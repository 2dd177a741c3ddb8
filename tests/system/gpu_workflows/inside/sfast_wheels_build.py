"""sfast-wheels-build.yml through `run`, in a pool with sudo."""

import pathlib
import re
import zipfile

from fixtures.job import Journal
from fixtures.support import write_files
from fixtures.throwaway.downloads import publish_debs, publish_wheel, set_up_apt
from fixtures.throwaway.internet import PACKAGE_HOST
from fixtures.throwaway.stand_ins import files_in, publish_actions

FILE = ".github/workflows/wheels_build.yml"
INPUTS = ["os=ubuntu-22.04", "python=3.10", "torch_version=2.1.0", "cuda_short_version=121"]
CUDA = "compute/cuda/12.1.0/local_installers/cuda_12.1.0_530.30.02_linux.run"
CUDA_INSTALLER = """
    set -e
    mkdir -p "${3#*=}/bin"
    printf '#!/bin/sh\\necho 12.1\\n' >"${3#*=}/bin/nvcc"
    chmod +x "${3#*=}/bin/nvcc"
    """
HOST_FILES = {
    "usr/share/dotnet/sdk": "large", "usr/local/lib/android/sdk": "large",
    # The real one asks Launchpad's API for a key.
    "usr/bin/add-apt-repository": f"""
        #!/bin/sh
        echo "deb [trusted=yes] https://{PACKAGE_HOST}/${{1#ppa:}}/ubuntu ./" \\
          >/etc/apt/sources.list.d/ppa.list
        """}


def publish_downloads(internet, text):
    set_up_apt(internet, {"rename": {"usr/bin/rename": "#!/bin/sh\necho 1.30"}})
    publish_debs(internet, f"{PACKAGE_HOST}/deadsnakes/ppa/ubuntu", {
        "python3.10": {"usr/bin/python3.10": '#!/bin/sh\nexec /usr/bin/python3 "$@"'},
        "python3.10-dev": {}, "python3.10-venv": {}})
    internet.publish({f"developer.download.nvidia.com/{CUDA}": CUDA_INSTALLER})
    for name in ("wheel", "ninja", "twine", "packaging"):
        publish_wheel(internet, name, "1.0")
    for version in ("8.9.2", "9.1.0"):
        publish_wheel(internet, "nvidia-cudnn-cu12", version)
    torch_index = re.search(r"--extra-index-url https://(\S+/cu)", text)[1] + "121"
    publish_wheel(internet, "torch", "2.1.0", index=torch_index)


def host_state():
    """A change of any kind moves a file's change time."""
    return {path: path.lstat().st_ctime_ns for top in ("/etc", "/usr", "/var", "/opt", "/home")
            for path in pathlib.Path(top).rglob("*")}


def test_a_wheel_is_built_with_sudo_and_the_host_is_unchanged(runner, internet, workflow_text):
    text = workflow_text("sfast-wheels-build.yml")
    publish_actions(internet, runner, text)
    publish_downloads(internet, text)
    write_files(pathlib.Path("/"), HOST_FILES)
    util = internet.repository("NVIDIA/util", {"util.h": "inner"})
    cutlass = internet.repository("NVIDIA/cutlass", {"cutlass.h": "outer"}, {"tools/util": util})
    project = internet.repository(
        "chengzeyi/stable-fast", {**files_in("repositories/stable-fast"), FILE: text.encode()},
        {"third_party/cutlass": cutlass})
    runner.configure(pool=[{"name": "cpu", "sudo": True}])
    before = host_state()

    output = runner("run", "--json", FILE, "--event", "workflow_dispatch",
                    *(word for each in INPUTS for word in ("--input", each)), cwd=project)

    job = Journal(runner)
    assert job.said == [
        "dotnet before: sdk", "dotnet after: gone", "nvcc 12.1 in /usr/local/cuda", "rename 1.30",
        "torch 2.1.0 cudnn 8.9.2", "python venv/bin/python",
        "architectures 6.0 6.1 7.0 7.5 8.0 8.6 8.9 9.0+PTX 9.0"]
    assert "CUDA_VERSION_SUFFIX=cu121" in job.lines and "Setting up python3.10 (1) ..." in job.lines
    assert job.annotations("warning") == []
    (file,) = pathlib.Path(output.json["artifacts"]).glob("ubuntu-22.04-py3.10-torch2.1.0+cu121/*")
    assert re.fullmatch(r"stable_fast-1\.0\.5\.dev\d{8}\+torch210cu121-py3-none-"
                        r"manylinux2014_x86_64\.whl", file.name)
    with zipfile.ZipFile(file) as wheel:
        assert [wheel.read(name) for name in wheel.namelist()] == [b"outer", b"inner"]
    assert pathlib.Path("/usr/share/dotnet/sdk") in before
    assert set(host_state().items()) ^ set(before.items()) == set()
