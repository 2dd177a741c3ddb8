inputs: {name: {}, path: {}, if-no-files-found: {}}
runs: {using: node20, main: main.js}
