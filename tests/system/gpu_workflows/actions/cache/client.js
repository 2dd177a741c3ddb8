// The library of actions/cache@v3, without the action's options that no workflow here uses.
exports.cache = require('/given/node_modules/cache3');
exports.lines = name => (process.env[`INPUT_${name}`] || '').split('\n').filter(Boolean);
exports.key = process.env.INPUT_KEY;
