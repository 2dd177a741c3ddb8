#include "agent/worker/actions/host_check.hpp"

#include "support/crypto.hpp"

namespace gpu_runner::actions_cache {
namespace {

// Every release compares the host's name in upper case with GITHUB.COM. Changing that one answer,
// for the artifact client alone, works for bundles, modules and local actions alike and edits no
// file. Other code must keep its answer: setup-node would send the forge's token to github.com.
constexpr std::string_view remedy = R"js('use strict';
let host;
try {
  host = new URL(process.env.GITHUB_SERVER_URL).hostname;
} catch {
  return;
}

function isArtifactClientAsking() {
  const {stackTraceLimit, prepareStackTrace} = Error;
  Error.stackTraceLimit = 10;
  Error.prepareStackTrace = (_, frames) => frames.map(frame => frame.getFunctionName());
  const callers = new Error().stack;
  Object.assign(Error, {stackTraceLimit, prepareStackTrace});
  return callers.some(name => /^((upload|download|get|delete)Artifact|listArtifacts)$/.test(name));
}

const original = String.prototype.toUpperCase;
String.prototype.toUpperCase = function toUpperCase() {
  return this === host && isArtifactClientAsking() ? 'GITHUB.COM' : original.call(this);
};
)js";

}  // namespace

Result<fs::path> provide_host_check_remedy(const Job& job, const fs::path& temp) {
  if (!job.flags[host_check_flag].boolean() ||
      job.contexts["github"]["server_url"].string() == "https://github.com") {
    return fs::path();
  }
  fs::path script = temp / "_artifact_host.cjs";
  if (path_exists(script)) return script;
  // A background step may be starting at the same moment.
  TRY(replace_unsynced(script, temp / random_hex(8), remedy, 0644));
  return script;
}

}  // namespace gpu_runner::actions_cache
