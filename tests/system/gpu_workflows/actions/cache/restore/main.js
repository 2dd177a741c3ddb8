const {cache, key, lines} = require('../client');

cache.restoreCache(lines('PATH'), key, lines('RESTORE-KEYS'))
  .then(found => console.log(found ? `> restored ${found}` : '> no cache'));
