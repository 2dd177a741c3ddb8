const {cache, key, lines} = require('../client');

cache.saveCache(lines('PATH'), key)
  .then(id => console.log(id === -1 ? '> not saved' : `> saved ${key}`));
