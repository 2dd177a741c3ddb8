on:
  workflow_call:
    inputs:
      project_to_test: {type: string}
      amdgpu_families: {type: string}
      test_runs_on: {type: string}
      platform: {type: string}
jobs:
  test:
    runs-on: ${{ inputs.test_runs_on }}
    container:
      image: localhost/busybox:1
      options: --device /dev/kfd --device /dev/dri --ipc host
    steps:
      - run: |
          echo "> ${{ inputs.project_to_test }} ${{ inputs.amdgpu_families }} ${{ inputs.platform }}"
          for node in /dev/kfd /dev/dri/*; do : <>$node && echo "> opened $node"; done
