inputs:
  {artifacts: {}, token: {}, tag: {}, name: {}, removeArtifacts: {}, allowUpdates: {},
   replacesArtifacts: {}, makeLatest: {}}
runs:
  using: composite
  steps:
    - shell: bash
      env: {TOKEN: "${{ inputs.token }}"}
      run: |
        test -n "$TOKEN"
        shopt -s nullglob
        for file in ${{ inputs.artifacts }}; do
          curl -fsS -T "$file" "https://uploads.github.com/${{ inputs.tag }}/"
        done
