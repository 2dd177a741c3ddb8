inputs: {path: {}, key: {}}
runs: {using: node16, main: main.js}
