inputs:
  cache-suffix: {}
  torch-version: {default: nightly}
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        echo "CCACHE_DIR=${{ github.workspace }}/.ccache" >>"$GITHUB_ENV"
        echo "> cache ${{ inputs.cache-suffix }} for $PT_HASH"
