// Uploads with the library that the asked version of the real action has inside.
const path = require('path');
const {execSync} = require('child_process');

// Azure's library needs this global, which Debian's Node.js 18 lacks.
globalThis.crypto ??= require('crypto').webcrypto;

const files = execSync(`find ${process.env.INPUT_PATH} -type f || true`, {encoding: 'utf8'})
  .split('\n').filter(Boolean);
const client = process.env.GITHUB_ACTION_REF === 'v3'
  ? require('/given/node_modules/artifact1').create()
  : require('/given/node_modules/artifact2').default;
if (files.length > 0) client.uploadArtifact(process.env.INPUT_NAME, files, path.dirname(files[0]));
