#include "agent/services/cache/artifacts/folder.hpp"

#include <algorithm>

#include "agent/services/cache/files/upload.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"
#include "support/time.hpp"

namespace gpu_runner::actions_cache {
namespace {

constexpr int record_format = 1;

std::optional<Artifact> read_record(const fs::path& file) {
  const Value record = parse_json(read_file(file).value_or("")).value_or(Value());
  if (record["format"].integer() != record_format) return std::nullopt;
  return Artifact{.name = record["name"].string(),
                  .type = record["type"].string(),
                  .id = record["id"].integer(),
                  .size = static_cast<std::uint64_t>(record["size"].integer()),
                  .created = record["created"].string(),
                  .digest = record["digest"].string()};
}

}  // namespace

Result<> check_artifact_name(std::string_view name) {
  constexpr std::size_t longest = 250;
  const auto is_forbidden = [](unsigned char letter) {
    return letter < ' ' || letter == '/' || letter == '\\' || letter == '"';
  };
  if (name.empty() || name.size() > longest || name == "." || name == ".." ||
      name == records_folder || std::ranges::any_of(name, is_forbidden) || !is_valid_utf8(name)) {
    return bad_input(
        "an artifact's name must be fit for a file: up to {} bytes, without slashes, quotes or "
        "control characters, and not '.', '..' or '{}'",
        longest, records_folder);
  }
  return {};
}

std::vector<Artifact> ArtifactFolder::list() const {
  std::vector<Artifact> artifacts;
  for (const auto& file : list_folder(folder_ / records_folder)) {
    if (auto artifact = read_record(folder_ / records_folder / file)) {
      artifacts.push_back(std::move(*artifact));
    }
  }
  std::ranges::sort(artifacts, {}, &Artifact::id);
  return artifacts;
}

std::optional<Artifact> ArtifactFolder::find(const std::string& name) const {
  return read_record(record_file(name));
}

Result<bool> ArtifactFolder::record(Artifact& artifact) const {
  TRY(make_folders(folder_ / records_folder));
  // Clients take the highest id for the newest. The lock keeps two jobs from reading one time.
  TRY_ASSIGN(const Fd lock, lock_file(folder_ / records_folder / "lock"));
  const Timestamp time = now();
  artifact.id = time.time_since_epoch().count();
  artifact.created = to_rfc3339(time);
  TRY_ASSIGN(const Fd draft, make_draft(folder_));
  TRY(write_at(draft, 0,
               to_json(Object{{"format", record_format},
                              {"name", artifact.name},
                              {"type", artifact.type},
                              {"id", std::to_string(artifact.id)},
                              {"size", std::to_string(artifact.size)},
                              {"created", artifact.created},
                              {"digest", artifact.digest}})));
  return publish(draft, record_file(artifact.name));
}

Result<> ArtifactFolder::remove(const Artifact& artifact) const {
  TRY(remove_tree(record_file(artifact.name)));
  return remove_tree(folder_ / artifact.file_name());
}

fs::path ArtifactFolder::record_file(const std::string& name) const {
  return folder_ / records_folder / sha256_hex(name);
}

}  // namespace gpu_runner::actions_cache
