#include "daemon/app/service/credentials.hpp"

#include <string>

#include "config/credentials.hpp"
#include "support/process.hpp"

namespace gpu_runner::service {
namespace {

Result<> keep(std::string& file, const fs::path& folder) {
  if (file.empty() || !is_within(file, credentials_folder())) return {};
  const fs::path copy = folder / fs::path(file).filename();
  const auto content = read_file(file, mib);
  if (!content) {
    return bad_input("{}; give the service 'LoadCredential={}:FILE' and restart it",
                     content.error().message, copy.filename().string());
  }
  TRY(make_folders(folder, 0700));
  TRY(replace_file(copy, *content));
  file = copy.string();
  return {};
}

}  // namespace

Result<> keep_credentials_for_agents(Settings& settings) {
  // A list, if the unit has several.
  const std::string folders = environment_variable("RUNTIME_DIRECTORY");
  if (folders.empty()) return {};
  const fs::path folder = fs::path(folders.substr(0, folders.find(':'))) / "credentials";
  TRY(keep(settings.cache.s3_credentials_file, folder));
  return keep(settings.debug.relay_key, folder);
}

}  // namespace gpu_runner::service
