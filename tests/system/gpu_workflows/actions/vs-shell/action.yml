# Only for Windows. It is fetched with the others all the same.
inputs: {arch: {}}
runs: {using: composite, steps: [{shell: bash, run: exit 1}]}
