// Puts the system's Python into the tool cache under the asked version.
const fs = require('fs');

const folder = `${process.env.RUNNER_TOOL_CACHE}/Python/${process.env['INPUT_PYTHON-VERSION']}/bin`;
fs.mkdirSync(folder, {recursive: true});
fs.symlinkSync('/usr/bin/python3', `${folder}/python`);
fs.appendFileSync(process.env.GITHUB_PATH, `${folder}\n`);
