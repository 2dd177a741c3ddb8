inputs: {python-version: {}}
runs: {using: node20, main: main.js}
