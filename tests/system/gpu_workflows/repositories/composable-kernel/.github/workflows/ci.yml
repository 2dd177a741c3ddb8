on: push
jobs:
  linux:
    uses: ./.github/workflows/therock-ci-linux.yml
    with:
      cmake_options: -DCK_SOURCE_DIR=..
      amdgpu_families: gfx94X-dcgpu
      test_runs_on: linux-mi300-1gpu-ossci-rocm
