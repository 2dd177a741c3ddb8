// The artifacts of one `run`, laid out for people: NAME.zip, NAME for a file that was not zipped,
// and NAME/ for the files of protocol 3. A record in .records/ makes one visible to jobs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner::actions_cache {

constexpr std::string_view zip_type = "application/zip";
constexpr std::string_view records_folder = ".records";

struct Artifact {
  std::string name;
  // Empty for a folder of files.
  std::string type;
  std::int64_t id = 0;
  std::uint64_t size = 0;
  std::string created;
  std::string digest;

  [[nodiscard]] std::string file_name() const { return type == zip_type ? name + ".zip" : name; }
};

// Refuses what could not be one name in a folder, or in a header.
[[nodiscard]] Result<> check_artifact_name(std::string_view name);

// The run's other jobs use the same folder at the same time.
class ArtifactFolder {
 public:
  explicit ArtifactFolder(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] const fs::path& path() const { return folder_; }
  [[nodiscard]] std::vector<Artifact> list() const;
  [[nodiscard]] std::optional<Artifact> find(const std::string& name) const;

  // Gives it an id and a time. False if the name has a record already.
  [[nodiscard]] Result<bool> record(Artifact& artifact) const;
  [[nodiscard]] Result<> remove(const Artifact& artifact) const;

 private:
  [[nodiscard]] fs::path record_file(const std::string& name) const;

  fs::path folder_;
};

}  // namespace gpu_runner::actions_cache
