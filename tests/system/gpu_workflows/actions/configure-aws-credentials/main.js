const fs = require('fs');

fs.appendFileSync(process.env.GITHUB_ENV, `AWS_REGION=${process.env['INPUT_AWS-REGION']}\n`);
