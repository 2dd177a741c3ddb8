#include "agent/worker/steps/unfinished_work.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::vector<std::string> unchecked_caches(const JobFacts& facts) {
  const HostSpec& host = facts.host();
  std::vector<std::string> places;
  if (host.kept.stacks.empty()) return places;
  for (const std::string& folder : host.kept.folders) {
    places.push_back(facts.paths().home() / folder);
  }
  for (const VolumeSettings& volume : host.features.volumes) {
    if (volume.writable && !host.identity.writes_volumes()) places.push_back(volume.path);
  }
  return places;
}

}  // namespace

bool writes_to_unchecked_cache(const JobFacts& facts, pid_t process) {
  const fs::path about = fmt::format("/proc/{}", process);
  std::error_code gone;
  std::vector<fs::path> paths{fs::read_symlink(about / "cwd", gone)};
  for (const std::string& descriptor : list_folder(about / "fd")) {
    // The link's own mode tells how the file was opened.
    const fs::path link = about / "fd" / descriptor;
    const fs::perms mode = fs::symlink_status(link, gone).permissions();
    if ((mode & fs::perms::owner_write) != fs::perms::none) {
      paths.push_back(fs::read_symlink(link, gone));
    }
  }
  return std::ranges::any_of(unchecked_caches(facts), [&](const std::string& place) {
    return std::ranges::any_of(paths, [&](const fs::path& path) { return is_within(path, place); });
  });
}

void explain_unfinished_work(const JobFacts& facts, StepLog& log) {
  const auto places = unchecked_caches(facts);
  if (places.empty() || !log.job().has_unfinished_work()) return;
  log.line(fmt::format(
      "What the job added to {} is not kept, since a step failed or a process was still writing.",
      join(places, ", ")));
}

}  // namespace gpu_runner
