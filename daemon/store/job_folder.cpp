#include "daemon/store/job_folder.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int record_version = 1;

std::vector<std::int64_t> job_numbers(const fs::path& parent) {
  std::vector<std::int64_t> numbers;
  for (const auto& name : list_folder(parent)) {
    if (const auto number = parse_integer(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

Result<std::optional<Fd>> JobFolder::try_lock() const {
  return try_lock_file(path_ / "lock");
}

Result<JobRecord> JobFolder::read_record() const {
  const fs::path file = path_ / "job.json";
  TRY_ASSIGN(const std::string text, read_file(file));
  TRY_ASSIGN(const Value record, parse_json(text));
  if (record["format"].integer() > record_version) {
    return fail("{} was written by a newer gpu-runner", file.string());
  }
  return JobRecord{record["name"].string(), record["cgroup"].string()};
}

// Not synced: it is on the way of every job, and what it guards does not survive a reboot.
Result<> JobFolder::write_record(const JobRecord& record) const {
  const fs::path aside = path_ / "job.json.new";
  const Object encoded{
      {"format", record_version}, {"name", record.name}, {"cgroup", record.cgroup.string()}};
  TRY(write_file(aside, to_json(encoded), 0600));
  if (std::rename(aside.c_str(), (path_ / "job.json").c_str()) == 0) return {};
  return fail_errno("cannot write the record of job {}", id());
}

std::vector<JobFolder> list_job_folders(const fs::path& state_folder) {
  const fs::path parent = state_folder / "jobs";
  std::vector<JobFolder> folders;
  for (const auto number : job_numbers(parent)) {
    folders.emplace_back(parent / std::to_string(number));
  }
  return folders;
}

JobNumbers::JobNumbers(const fs::path& state_folder) : parent_(state_folder / "jobs") {
  const auto numbers = job_numbers(parent_);
  if (!numbers.empty()) last_ = numbers.back();
}

Result<JobFolder> JobNumbers::create_folder() {
  TRY(make_folders(parent_, 0700));
  for (;;) {
    const fs::path folder = parent_ / std::to_string(++last_);
    if (::mkdir(folder.c_str(), 0700) == 0) return JobFolder(folder);
    if (errno != EEXIST) return fail_errno("cannot create the folder {}", folder.string());
  }
}

}  // namespace gpu_runner
