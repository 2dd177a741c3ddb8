inputs: {path: {}, key: {}, restore-keys: {}}
runs: {using: node16, main: main.js}
