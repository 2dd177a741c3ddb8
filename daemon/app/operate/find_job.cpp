#include "daemon/app/operate/find_job.hpp"

#include <unistd.h>

#include <ranges>

#include "daemon/app/text_width.hpp"
#include "support/text.hpp"

namespace gpu_runner {

Result<JobFolder> find_job(const fs::path& state_folder, const std::string& job) {
  if (::access(state_folder.c_str(), R_OK) != 0 && errno == EACCES) {
    return fail("{} belongs to another user; try again with sudo", state_folder.string());
  }
  if (parse_integer(job) && is_folder(state_folder / "jobs" / job)) {
    return JobFolder(state_folder / "jobs" / job);
  }
  constexpr std::size_t most_listed = 5;
  const auto folders = list_job_folders(state_folder);
  std::vector<std::string> newest;
  for (const JobFolder& folder : std::views::reverse(folders)) {
    const std::string name = folder.read_record().value_or(JobRecord()).name;
    if (name == job) return folder;
    if (newest.size() == most_listed) continue;
    newest.push_back(fmt::format("{} ({})", folder.id(), name_cell(name)));
  }
  return fail("there is no job '{}' in {}; {}", job, state_folder.string(),
              newest.empty() ? "no job has run there" : "the newest are " + join(newest, ", "));
}

}  // namespace gpu_runner
