// What `doctor` finds of the sandbox, the disk and the clock.
#include <sys/timex.h>

#include "agent/agent.hpp"
#include "agent/supervisor/engine/images.hpp"
#include "daemon/app/doctor/findings.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/disk/disk_budget.hpp"
#include "daemon/node/isolation.hpp"
#include "support/text.hpp"

namespace gpu_runner::doctor {
namespace {

using enum Finding::Level;

Findings check_sandbox(const Settings& settings, const fs::path& state_folder) {
  const auto spec = make_common_spec(settings, state_folder);
  if (!spec) return {{"sandbox", problem, spec.error().message}};
  Findings findings;
  for (const auto& gap : find_isolation_gaps(settings)) {
    findings.push_back({"sandbox", warning,
                        fmt::format("not enforced: {}. For all of it, run the service as root with "
                                    "the packaged unit and sandbox.isolation = \"auto\"",
                                    gap)});
  }
  if (findings.empty()) findings.push_back({"sandbox", ok, "namespaces, devices and limits"});
  if (spec->host.sandbox.enabled && engine::find_engine(spec->host.containers.engine)) {
    const auto shared = engine::check_sharing(entry_points(), spec->host, engine::Proof::fresh);
    findings.push_back(shared ? Finding{"images", ok, "jobs share one copy of each"}
                              : Finding{"images", warning, shared.error().message});
  }
  return findings;
}

Finding check_disk(const Settings& settings, fs::path folder) {
  while (!path_exists(folder) && folder.has_relative_path()) {
    folder = folder.parent_path();
  }
  const DiskSpace space = measure_space(folder, settings);
  if (space.is_low()) return {"disk", problem, describe_shortage(folder, space)};
  return {"disk", ok,
          fmt::format("{} free in {}", describe_size(space.free.bytes), folder.string())};
}

Finding check_clock() {
  timex state{};
  if (::adjtimex(&state) != TIME_ERROR) return {"clock", ok, "synchronised"};
  return {"clock", warning,
          "nothing keeps it right, and forges refuse tokens from a clock that is minutes off; run "
          "timedatectl set-ntp true"};
}

}  // namespace

Findings check_host(const Settings& settings, const fs::path& state_folder) {
  Findings findings = check_sandbox(settings, state_folder);
  findings.push_back(check_disk(settings, state_folder));
  findings.push_back(check_clock());
  return findings;
}

}  // namespace gpu_runner::doctor
