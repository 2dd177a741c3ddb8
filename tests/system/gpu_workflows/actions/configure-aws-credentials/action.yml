inputs: {aws-region: {}, role-to-assume: {}}
runs: {using: node20, main: main.js}
