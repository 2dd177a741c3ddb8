"""A node that keeps the caches of GitHub's jobs itself."""

import json

from fixtures.cache_job import entries
from fixtures.clients import said
from fixtures.github.runners import new_guid
from fixtures.support import wait_until

ACTION = {
    "action.yml": "name: call\nruns: {using: node20, main: main.js}",
    "main.js": """
        const env = process.env;
        const call = (method, body) => fetch(new URL(`/twirp/${method}`, env.ACTIONS_RESULTS_URL), {
          method: 'POST', body: JSON.stringify(body),
          headers: {Authorization: `Bearer ${env.ACTIONS_RUNTIME_TOKEN}`,
                    'Content-Type': 'application/json', Accept: 'application/json'}});
        const cache = (method, more) => call(`github.actions.results.api.v1.CacheService/${method}`,
                                             {key: 'k', version: 'v', ...more});
        (async () => {
          const hit = await (await cache('GetCacheEntryDownloadURL')).json();
          const created = await cache('CreateCacheEntry');
          if (created.ok) {
            await fetch((await created.json()).signed_upload_url, {method: 'PUT', body: 'data'});
            await cache('FinalizeCacheEntryUpload', {size_bytes: '4'});
          }
          const other = await call('results.services.receiver.Receiver/GetJobLogsSignedBlobURL', {
            workflow_run_backend_id: env.ACTIONS_ORCHESTRATION_ID.split('.')[0],
            workflow_job_run_backend_id: env.JOB_ID});
          const forwarded = 'logs_url' in await other.json();
          console.log('>', JSON.stringify([hit.ok, created.status, forwarded]));
        })();
        """}


def test_caches_are_local_within_the_job_s_mode_and_other_calls_reach_github(serve_one, runner):
    runner.configure(cache={"location": "local"})
    github = serve_one()
    github.add_action("acme/call@v1", ACTION)

    def outcome(**variables):
        guid = new_guid()
        job = github.queue([{"name": "Call", "uses": "acme/call@v1"}], variables=variables,
                           env={"JOB_ID": guid}, jobId=guid).wait()
        assert said(job.log("Call")), job.log("Call")
        return json.loads(*said(job.log("Call")))

    assert outcome(actions_cache_mode="read") == [False, 403, True]
    assert outcome() == [False, 200, True]
    assert outcome() == [True, 409, True]
    assert outcome(actions_cache_mode="none") == [False, 403, True]
    assert len(entries(runner)) == 1


def test_lookups_that_go_to_github_are_counted_by_what_the_action_prints(serve_one, runner):
    lines = ["Cache restored from key: a", *["Cache not found for input keys: b"] * 2]
    serve_one().queue([{"run": "; ".join(f"echo '{line}'" for line in lines)}]).wait()
    (job,) = wait_until(lambda: runner("history", "--json").json["jobs"], "the job's record")
    assert job["caches"] == {"actions": {"hits": 1, "misses": 2}}
