#include "agent/contract/parked.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "protocol/job/trust.hpp"
#include "protocol/value/json.hpp"
#include "support/disk_room.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

constexpr int record_version = 1;

// What decides the job's paths, and whose caches it has.
Object lasting_part_of(const Value& github) {
  Object part;
  for (const char* name : {"repository", "repository_id", "event_name", "event", "ref", "sha",
                           "run_id", "secret_source"}) {
    part.set(name, github[name]);
  }
  return part;
}

// One without a record is being written, or was when the node went down.
bool has_expired(const fs::path& folder) {
  if (const auto parked = read_parked_job(folder)) return parked->until < now();
  std::error_code error;
  const auto written = fs::last_write_time(parked_files(folder), error);
  return !error && !path_exists(folder / "job.json") &&
         fs::file_time_type::clock::now() - written > std::chrono::hours(1);
}

// By the files' present sizes, so that it holds for several jobs that are parked at once.
Result<> check_room(const fs::path& folder, const HostSpec& spec, std::uint64_t more) {
  std::uint64_t all = more;
  for (const auto& id : list_folder(folder.parent_path())) {
    std::error_code error;
    const auto size = fs::file_size(parked_files(folder.parent_path() / id), error);
    if (!error) all += size;
  }
  if (all > spec.debug.max_parked) {
    return fail("parked workspaces would take more than debug.max_parked ({})",
                describe_size(spec.debug.max_parked));
  }
  const DiskRoom room = room_of(folder);
  const auto floor =
      std::max(spec.parking_min_free, 2 * static_cast<std::uint64_t>(room.reserve().bytes));
  if (static_cast<std::uint64_t>(room.free.bytes) >= floor + more) return {};
  return fail("it would leave other jobs less than {} of the node's disk", describe_size(floor));
}

}  // namespace

fs::path parking_folder(const fs::path& state_folder, const std::string& id) {
  return state_folder / "parked" / id;
}

fs::path parked_files(const fs::path& folder) {
  return folder / "workspace.tar";
}

Result<> store_parked_files(const fs::path& folder, const HostSpec& spec, Fd pipe) {
  remove_expired_parking(folder.parent_path().parent_path());
  TRY_ASSIGN(const Fd file, open_file(parked_files(folder), O_WRONLY | O_CREAT | O_TRUNC));
  std::string buffer(mib, '\0');
  for (;;) {
    std::size_t filled = 0;
    ssize_t count = 0;
    while ((count = ::read(pipe.get(), &buffer[filled], buffer.size() - filled)) > 0) {
      filled += static_cast<std::size_t>(count);
    }
    if (count < 0) return fail_errno("cannot read the workspace");
    if (filled == 0) return {};
    TRY(check_room(folder, spec, filled));
    TRY(write_all(file.get(), std::string_view(buffer).substr(0, filled)));
  }
}

Object describe_for_parking(const Job& job) {
  return {{"key", job.key},
          {"name", job.name},
          {"repository_url", job.origin.repository_url},
          {"github", lasting_part_of(job.contexts["github"])},
          {"without_secrets", !uses_secrets(job)},
          {"environment", job.flags[environment_flag]}};
}

Result<> write_parked_job(const fs::path& folder, const HostSpec& spec, const Value& container) {
  const auto pool = spec.environment.find("GPU_RUNNER_POOL");
  const auto until = std::chrono::ceil<Milliseconds>(now() + spec.debug.park_for);
  Object record{{"format", record_version},
                {"until", until.time_since_epoch().count()},
                {"pool", pool == spec.environment.end() ? "" : pool->second}};
  record.merge(spec.parking_record);
  record.set("container", container);
  return replace_file(folder / "job.json", to_json(record));
}

Result<ParkedJob> read_parked_job(const fs::path& folder) {
  TRY_ASSIGN(const std::string text, read_file(folder / "job.json"));
  TRY_ASSIGN(const Value record, parse_json(text));
  if (record["format"].integer() > record_version) {
    return fail("{} was written by a newer gpu-runner", folder.string());
  }
  ParkedJob parked{record["pool"].string(), Timestamp(Milliseconds(record["until"].integer()))};
  parked.job.key = record["key"].string();
  parked.job.name = record["name"].string() + " (reopened)";
  parked.job.origin.repository_url = record["repository_url"].string();
  Object github = record["github"].object();
  // The first release did not record it.
  if (github["repository_id"].is_null()) {
    github.set("repository_id", record["github"]["event"]["repository"]["id"]);
  }
  parked.job.contexts.set("github", std::move(github));
  parked.job.flags.set(std::string(inherits_secrets_flag), !record["without_secrets"].boolean());
  parked.job.flags.set(std::string(environment_flag), record["environment"]);
  // Through a context, so that nothing in it is taken for an expression.
  parked.job.contexts.set("inputs", Object{{"container", record["container"]}});
  parked.job.container = expression_template("inputs.container");
  return parked;
}

void remove_expired_parking(const fs::path& state_folder) {
  for (const auto& id : list_folder(state_folder / "parked")) {
    const fs::path folder = parking_folder(state_folder, id);
    if (has_expired(folder)) std::ignore = remove_tree(folder);
  }
}

}  // namespace gpu_runner::debug
