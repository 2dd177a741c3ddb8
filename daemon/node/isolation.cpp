#include "daemon/node/isolation.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "agent/contract/spec.hpp"
#include "agent/supervisor/cgroup/job_cgroup.hpp"
#include "agent/supervisor/disk/disk_image.hpp"
#include "agent/supervisor/sandbox/sandbox.hpp"
#include "config/credentials.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The unit reads this one, which may hold a proxy's password.
constexpr std::string_view service_environment = "/etc/gpu-runner/environment";

std::optional<std::string> gap_without_sandbox(const SandboxSettings& settings) {
  const bool switched_off = settings.isolation == Isolation::none;
  if (!switched_off && ::geteuid() == 0) return std::nullopt;
  return fmt::format(
      "isolation from the host, other jobs and their GPUs, and limits on CPUs, memory, processes "
      "and disk, because {}",
      switched_off ? R"(sandbox.isolation is "none")" : "the runner is not root");
}

std::vector<std::string> try_cgroup() {
  const JobResources resources{
      .cpus = {::sched_getcpu()}, .cpu_weight = 100, .memory_bytes = 64 * mib, .processes = 1};
  SandboxSpec trial;
  std::ignore = JobCgroup::create("gpu-runner-trial-" + random_hex(4), resources, trial)
                    .and_then([](const JobCgroup& cgroup) { return cgroup.remove(); });
  return trial.confinement.gaps;
}

}  // namespace

std::vector<std::string> find_isolation_gaps(const Settings& settings) {
  if (const auto gap = gap_without_sandbox(settings.sandbox)) return {*gap};
  auto gaps = try_cgroup();
  const auto limits_disk = [](const PoolSettings& pool) { return pool.limits.disk > 0; };
  if (limits_disk(settings.pool_defaults) || std::ranges::any_of(settings.pools, limits_disk) ||
      std::ranges::any_of(settings.pool_overrides, limits_disk)) {
    if (const auto possible = check_disk_images(); !possible) {
      gaps.push_back("the disk limit, because " + possible.error().message);
    }
  }
  return gaps;
}

std::optional<std::string> find_obstacle_to_separation(const SandboxSettings& settings) {
  if (::geteuid() == 0 || settings.isolation == Isolation::none) return std::nullopt;
  const auto possible = check_unprivileged_support();
  return possible ? std::nullopt : std::optional(possible.error().message);
}

Result<Confinement> make_confinement(const Settings& settings) {
  Confinement confinement{.required = settings.sandbox.isolation == Isolation::required,
                          .hidden_files = {std::string(service_environment)}};
  if (!settings.file.empty()) confinement.hidden_files.push_back(settings.file);
  // Usually these lie below /run, which jobs do not see at all.
  for (const auto& name : list_folder(credentials_folder())) {
    confinement.hidden_files.push_back((credentials_folder() / name).string());
  }
  if (const auto gap = gap_without_sandbox(settings.sandbox)) confinement.gaps.push_back(*gap);
  if (confinement.required) TRY(refuse_gaps(find_isolation_gaps(settings)));
  return confinement;
}

}  // namespace gpu_runner
