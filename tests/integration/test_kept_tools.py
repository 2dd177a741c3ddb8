"""What is kept of each tool's cache: a second job fetches no payload, and its result is still
that of a fresh machine."""

import base64
import gzip
import json
import pathlib
import textwrap

import pytest

from fixtures.host import need_owner_mapping
from fixtures.job import Journal
from fixtures.kept_project import Project
from fixtures.kept_tools import FROM_HUB, ClientProject, clients_folder, files_at_start
from fixtures.package_site import FOR_EVER, PackageSite, sha256, wheel

AN_HOUR = {"Cache-Control": "max-age=3600"}
PASSWORD = "open-sesame"
WITH_LOGIN = f"${{SITE/\\/\\//\\/\\/someone:{PASSWORD}@}}"
OVERWRITE_BYTES = "echo x | dd conv=notrunc bs=1 seek=60 of=$(grep -rla dist-info ~/.cache/pip)"

# Each prints the version that it got of the package `alpha`.
INSTALL = {
    "pip": "pip install --target here alpha; echo '>' $(cat here/version)",
    "old pip": "/usr/bin/python3 -m pip install --target here alpha; echo '>' $(cat here/version)",
    "uv": "uv pip install --target here alpha; echo '>' $(cat here/version)",
    # As a Miniconda that the job has installed, it could write to a folder of its own.
    "conda": "CONDA_ROOT_PREFIX=$PWD/root conda create -qy -p ./here --override-channels "
             "-c $CONDA_CHANNELS alpha; echo '>' $(cat here/version)",
    "micromamba": "micromamba create -qy -p ./here alpha; echo '>' $(cat here/version)",
    # As setup-micromamba calls it.
    "micromamba action": "touch rc; micromamba create -qy -r ~/micromamba --rc-file rc -n here "
                         "alpha; echo '>' $(cat ~/micromamba/envs/here/version)",
    "npm": "npm install alpha; echo '>' $(cat node_modules/alpha/version)",
    "cargo": "cargo init --vcs none --name here; cargo add --registry site alpha; cargo fetch\n"
             "echo '>' $(cat ~/.cargo/registry/src/*/*/version)",
    "hub": f"echo '>' $(cat $({FROM_HUB} org/alpha config.json model.safetensors) | head -1)",
}


def release(site, version):
    files = {"version": f"{version}\n".encode()}
    site.wheel("alpha", version, files)
    site.conda_package("alpha", version, files)
    site.npm_package("alpha", version, files)
    site.crate("alpha", version, {**files, "src/lib.rs": b""})
    site.model("org/alpha", {"config.json": files["version"], "model.safetensors": b"weights"})


@pytest.fixture(autouse=True)
def overlays(root, scratch):
    need_owner_mapping(scratch)


@pytest.fixture
def site():
    with PackageSite() as server:
        release(server, "1.0.0")
        yield server


@pytest.fixture
def project(runner, site):
    return ClientProject(runner, site)


def install(project, site, tool, then=""):
    """The version that a new job got, and whether it fetched any payload."""
    (version,) = project(f"{INSTALL[tool]}\n{textwrap.dedent(then)}")
    return version, site.take_count() > 0


@pytest.mark.parametrize("tool", INSTALL)
def test_a_second_job_fetches_nothing_and_a_third_sees_a_new_release(project, site, tool):
    assert install(project, site, tool) == ("1.0.0", True)
    assert install(project, site, tool) == ("1.0.0", False)
    release(site, "1.1.0")
    assert install(project, site, tool) == ("1.1.0", True)


def test_uv_does_not_warn_of_hard_links(project):
    for _ in ("fetches", "finds"):
        project(INSTALL["uv"])
        assert not [line for line in Journal(project.runner).lines if "warning" in line.lower()]


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_wheel_is_built_again_by_each_job(project, site, tool):
    backend = """
        import os, zipfile
        def build_wheel(folder, *arguments, **options):
            name = "alpha-2.0-py3-none-any.whl"
            with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
                wheel.writestr("version", os.environ["AGAINST"])
                wheel.writestr("alpha-2.0.dist-info/METADATA",
                               "Metadata-Version: 2.1\\nName: alpha\\nVersion: 2.0\\n")
                wheel.writestr("alpha-2.0.dist-info/WHEEL",
                               "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
                wheel.writestr("alpha-2.0.dist-info/RECORD", "version,,\\n")
            return name
        """
    site.source_package("alpha", "2.0", {
        "backend.py": textwrap.dedent(backend).encode(),
        "pyproject.toml": b'[build-system]\nrequires = []\nbuild-backend = "backend"\n'
                          b'backend-path = ["."]\n'})
    for torch in ("torch-2.8", "torch-2.9"):
        assert project(f"export AGAINST={torch}; {INSTALL[tool]}") == [torch]


@pytest.mark.parametrize("tool, headers", [
    ("pip", AN_HOUR), ("old pip", AN_HOUR), ("uv", AN_HOUR), ("uv", {}),
    ("pip", {"Expires": "Fri, 01 Jan 2100 00:00:00 GMT"}),
    ("uv", {"Expires": "Fri, 01 Jan 2100 00:00:00 GMT"})], ids=str)
def test_a_wheel_that_its_server_replaces_is_fetched_again(project, site, tool, headers):
    for night in ("monday", "tuesday"):
        site.wheel("alpha", "2.0", {"version": night.encode()}, headers=headers)
        assert install(project, site, tool) == (night, True)
    assert install(project, site, tool) == ("tuesday", False)


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_an_immutable_wheel_is_not_asked_for_again(project, site, tool):
    install(project, site, tool)
    site.remove("/files/alpha-1.0.0-py3-none-any.whl")
    assert install(project, site, tool) == ("1.0.0", False)


def test_uv_follows_a_wheel_to_a_new_url(project, site):
    """As on devpi, whose URLs have the hash and are immutable."""
    for night in ("monday", "tuesday"):
        site.wheel("alpha", "2.0", {"version": night.encode()}, folder=night)
        assert install(project, site, "uv") == (night, True)


def test_conda_finds_what_setup_miniconda_has_moved_aside(project, site):
    script = f"""
        echo 'pkgs_dirs: [~/conda_pkgs_dir]' >~/.condarc; {INSTALL["conda"]}
        mkdir ~/conda_pkgs_dir_stash_1; mv ~/conda_pkgs_dir/alpha-*-0 ~/conda_pkgs_dir_stash_1"""
    for fetches in (True, False):
        assert (project(script), site.take_count() > 0) == (["1.0.0"], fetches)


def test_a_mamba_that_the_job_installs_finds_its_folder_free(project, site):
    script = """
        mkdir ~/miniforge3; micromamba create -qy -r ~/miniforge3 -p ./here alpha
        echo '>' $(cat here/version)"""
    for fetches in (True, False):
        assert (project(script), site.take_count() > 0) == (["1.0.0"], fetches)


def test_conda_still_looks_in_its_own_folder(project):
    script = "conda config --show pkgs_dirs | sed -n 's/^  -/>/p'"
    assert project(script) == ["/home/runner/.conda/pkgs", f"{clients_folder()}/pkgs"]


@pytest.mark.parametrize("tool", ["conda", "micromamba"])
def test_a_conda_package_that_was_built_again_is_fetched_again(project, site, tool):
    install(project, site, tool)
    site.conda_package("alpha", "1.0.0", {"version": b"rebuilt"})
    assert install(project, site, tool) == ("rebuilt", True)


@pytest.mark.parametrize("tool, damage", [
    ("pip", "truncate -s -30 $(grep -rla ^PK ~/.cache/pip)"),
    ("uv", "uv pip install --link-mode hardlink --target ~/env alpha\n"
           "sleep 0.1; echo edited >~/env/version"),
    ("uv", "echo edited >mine; touch -d @1000 mine; sleep 0.1\n"
           "uv pip install --link-mode hardlink --target ~/env alpha; cp -p mine ~/env/version"),
    ("uv", "sleep 0.1; chmod -R a-w ~/.cache/uv/archive*/*/*"),
    ("uv", "sleep 0.1; find ~/.cache/uv -name WHEEL -delete"),
    ("pip", f"sleep 0.1; {OVERWRITE_BYTES}"),
    ("old pip", f"sleep 0.1; {OVERWRITE_BYTES}"),
    ("conda", "truncate -s -30 ~/.conda/pkgs/*.bz2"),
    ("npm", "find ~/.npm/_cacache/content-v2 -type f | xargs truncate -s -30"),
    ("cargo", "truncate -s -30 ~/.cargo/registry/cache/*/*"),
    ("hub", f"echo edited >$({FROM_HUB} org/alpha config.json)"),
], ids=lambda value: value if value in INSTALL else "")
def test_what_a_job_has_damaged_is_fetched_again(project, site, tool, damage):
    install(project, site, tool, then=damage)
    assert install(project, site, tool) == ("1.0.0", True)
    assert install(project, site, tool) == ("1.0.0", False)


def test_what_a_first_job_does_to_its_environment_leaves_uvs_wheel_alone(project, site):
    install(project, site, "uv", then="echo edited >here/version; chmod -R a-w here")
    assert install(project, site, "uv", then="echo more >>here/version") == ("1.0.0", False)


@pytest.mark.parametrize("tool", ["pip", "old pip", "uv"])
def test_a_download_that_was_refused_is_fetched_again(project, site, tool):
    site.file("/files/alpha-1.0.0-py3-none-any.whl", wheel("alpha", "1.0.0", {"version": b"?"})[0])
    # uv compares hashes only where the project names them.
    good = sha256(wheel("alpha", "1.0.0", {"version": b"1.0.0\n"})[0])
    script = f"echo 'alpha==1.0.0 --hash=sha256:{good}' >pinned; " + INSTALL[tool].replace(
        "here alpha", "here -r pinned")
    project(script, status=1)
    release(site, "1.0.0")
    assert project(script) == ["1.0.0"]


def test_a_jobs_umask_is_not_passed_on(project):
    project("umask 077; " + INSTALL["uv"])
    assert project(INSTALL["uv"] + "; stat -c '> %a' here/version") == ["1.0.0", "644"]
    assert project.caches["uv"]["hits"] == 1


def test_a_failed_job_keeps_the_wheels_that_match_their_index(project, site):
    project(INSTALL["pip"] + "; false", status=1)
    site.take_count()
    assert install(project, site, "pip") == ("1.0.0", False)


def test_a_model_that_a_later_job_edits_stays_as_it_was(project, site):
    install(project, site, "hub")
    install(project, site, "hub", then=f"echo edited >$({FROM_HUB} org/alpha config.json)")
    assert install(project, site, "hub") == ("1.0.0", False)


def test_no_login_is_kept(project, site):
    site.wheel("signed", "1.0", {"signed.py": b""}, query=f"?key={PASSWORD}")
    site.wheel("varied", "1.0", {"varied.py": b""}, headers={**FOR_EVER, "Vary": "Authorization"})
    installs = "".join(f"mkdir {tool}; (cd {tool}; {INSTALL[tool]})\n"
                       for tool in ("pip", "uv", "conda", "npm", "cargo", "hub"))
    job = project(f"""
        export PIP_INDEX_URL={WITH_LOGIN}/simple UV_DEFAULT_INDEX={WITH_LOGIN}/simple
        export CONDA_CHANNELS={WITH_LOGIN}/channel NPM_CONFIG_REGISTRY={WITH_LOGIN}/npm/
        mkdir -p ~/.cache/huggingface ~/.cargo
        echo {PASSWORD} | tee ~/.cache/huggingface/token >~/.cache/huggingface/stored_tokens
        echo 'registry.token = "{PASSWORD}"' >~/.cargo/credentials.toml
        npm config set //example.invalid/:_authToken {PASSWORD}
        {installs}
        uv pip install --target signed signed varied; pip install --target varied varied
        """)
    assert job == ["1.0.0"] * 6
    assert any("/blobs/" in path for path in files_at_start(project))
    header = base64.b64encode(f"someone:{PASSWORD}".encode()).decode()
    search = f"grep -rla --exclude-dir=work -e {PASSWORD} -e {header} ~ | sed 's/^/> /'"
    assert project(search) == []


# The tools below need a GPU or gigabytes of packages, so a job writes what they would.

WEIGHTS = b"weights"
HUB = ".cache/huggingface/hub"
KERNEL = ".triton/cache/" + base64.b32encode(bytes(range(32))).decode().rstrip("=")
BAZEL = ".cache/bazel/_bazel_runner/cache/repos/v1"
ARCHIVE = f"{BAZEL}/content_addressable/sha256/{sha256(WEIGHTS)}"
CUBIN = b"\0.symtab\0cupy_add__float32_float32_float32\0"

KEPT = {
    f".cache/torch/hub/checkpoints/resnet18-{sha256(WEIGHTS)[:8]}.pth": WEIGHTS,
    f"{KERNEL}/add.cubin": b"code",
    f"{KERNEL}/add.json": b"{}",
    f"{KERNEL}/__grp__add.json": json.dumps({"child_paths": ["add.cubin", "add.json"]}).encode(),
    ".nv/ComputeCache/index": b"index",
    ".nv/ComputeCache/3/c/5d1a9e27f04b68": b"code",
    f".cupy/kernel_cache/{'a' * 40}.cubin": CUBIN,
    f".cupy/kernel_cache/{'a' * 40}.hsaco": CUBIN,
    ".cache/miopen/3.4.0.1a2b3c/gfx942130.ukdb": b"SQLite format 3\0",
    f"{ARCHIVE}/file": WEIGHTS,
    f"{ARCHIVE}/id-{'b' * 64}": b"",
}
NOT_KEPT = {
    ".cache/torch/hub/checkpoints/model.pth": WEIGHTS,
    ".cache/torch/hub/checkpoints/resnet50-0123abcd.pth": WEIGHTS,
    f".cache/torch/hub/checkpoints/vgg-{sha256(WEIGHTS)[:8]}.pth.{'c' * 32}.partial": WEIGHTS,
    ".cache/torch/hub/pytorch_vision_main/hubconf.py": b"",
    ".cache/torch_extensions/py312_cu128/ops/ops.so": b"",
    f"{HUB}/models--org--alpha/blobs/{sha256(WEIGHTS)}.incomplete": WEIGHTS,
    f"{KERNEL}/tmp.pid_7_1234/add.ptx": b"",
    f".triton/cache/{'B' * 52}/cuda_utils.cpython-312-x86_64-linux-gnu.so": b"",
    f".triton/cache/{'C' * 52}/add.autotune.json": b"{}",
    f".triton/cache/{'D' * 52}/unfinished.ttir": b"",
    ".cupy/kernel_cache/tmpk3j2h1": CUBIN,
    f".cupy/kernel_cache/{'b' * 40}.cubin": b"\0.symtab\0projects_kernel\0",
    ".cache/miopen/3.4.0.1a2b3c/gfx90a68.ukdb": b"SQLite format 3\0",
    ".cache/miopen/3.4.0.1a2b3c/gfx90a68.ukdb-journal": b"half",
    ".config/miopen/gfx942130.HIP.3_4_0.ufdb.txt": b"",
    f"{BAZEL}/content_addressable/sha256/{'d' * 64}/file": WEIGHTS,
    f"{BAZEL}/contents/{'e' * 64}/1/BUILD": b"",
    f"{ARCHIVE}/tmp-1234": b"",
    ".cargo/registry/cache/host-0123456789abcdef/alpha-1.0.0.crate": gzip.compress(WEIGHTS)[:-4],
}


def writing(files):
    return "cd\n" + "".join(
        f"mkdir -p {pathlib.PurePath(path).parent}\n"
        f"echo {base64.b64encode(content).decode()} | base64 -d >{path}\n"
        for path, content in files.items())


def test_only_whole_kernels_and_checked_files_are_kept(runner):
    project = Project(runner)
    usual = files_at_start(project)
    project(writing({**KEPT, **NOT_KEPT}))
    assert files_at_start(project) - usual == set(KEPT)


def test_a_failed_job_keeps_nothing_that_is_written_in_place(runner):
    project = Project(runner)
    usual = files_at_start(project)
    project(writing(KEPT) + "false", status=1)
    assert files_at_start(project) - usual == {
        path for path in KEPT if not path.startswith((".nv/", ".cache/miopen/"))}


def test_a_model_in_the_shared_store_of_xet_is_kept(project, site):
    shared = f"blobs/ab/{'ab' * 32}"
    blobs = f"{HUB}/models--org--alpha/blobs"
    project(writing({f"{HUB}/{shared}": WEIGHTS})
            + f"mkdir -p {blobs}; ln -s ../../{shared} {blobs}/{sha256(WEIGHTS)}")
    job = project(f"echo '>' $(cat $({FROM_HUB} org/alpha model.safetensors))")
    assert (job, site.take_count()) == (["weights"], 0)


def test_the_absolute_links_of_an_older_uv_lead_to_its_wheels(project, site):
    install(project, site, "uv", then="""
        for link in $(find ~/.cache/uv -type l); do ln -sfn $(realpath $link) $link; done""")
    assert install(project, site, "uv") == ("1.0.0", False)
