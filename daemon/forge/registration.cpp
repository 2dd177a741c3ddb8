#include "daemon/forge/registration.hpp"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "protocol/value/json.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

constexpr int format_version = 1;

fs::path folder_of(const fs::path& state_folder) {
  return state_folder / "registrations";
}

fs::path file_of(const fs::path& state_folder, const Registration& registration) {
  const std::string digest = sha256_hex(registration.url + "\n" + registration.name);
  return folder_of(state_folder) /
         fmt::format("{}-{}.json", registration.forge, digest.substr(0, 16));
}

Result<Registration> load(const fs::path& file) {
  TRY_ASSIGN(const std::string text, read_file(file));
  const Value stored = parse_json(text).value_or(Value());
  if (stored["format"].integer() > format_version) {
    return fail("{} has format {}, and this gpu-runner reads up to {}; use a newer gpu-runner",
                file.string(), stored["format"].integer(), format_version);
  }
  Registration registration{.forge = stored["forge"].string(),
                            .url = stored["url"].string(),
                            .name = stored["name"].string(),
                            .labels = stored["labels"].strings(),
                            .ca_pem = stored["ca_pem"].string(),
                            .credentials = stored["credentials"].object()};
  if (stored["format"].integer() < 1 || registration.forge.empty() || registration.url.empty() ||
      registration.credentials.empty()) {
    return fail("the registration {} is damaged; delete it and register again", file.string());
  }
  return registration;
}

}  // namespace

Result<std::vector<Registration>> load_registrations(const fs::path& state_folder) {
  const fs::path folder = folder_of(state_folder);
  if (::access(folder.c_str(), R_OK | X_OK) != 0 && errno != ENOENT) {
    return fail_errno("cannot read {}", folder.string());
  }
  std::vector<Registration> registrations;
  for (const std::string& name : list_folder(folder)) {
    if (!name.ends_with(".json")) continue;
    TRY_ASSIGN(Registration registration, load(folder / name));
    registrations.push_back(std::move(registration));
  }
  std::ranges::sort(registrations, {},
                    [](const Registration& each) { return std::tie(each.url, each.name); });
  return registrations;
}

Result<Fd> lock_registrations(const fs::path& state_folder) {
  TRY(make_folders(folder_of(state_folder), 0700));
  return lock_file(folder_of(state_folder) / ".lock");
}

Result<> save_registration(const fs::path& state_folder, const Registration& registration) {
  const Object stored{{"format", format_version},
                      {"forge", registration.forge},
                      {"url", registration.url},
                      {"name", registration.name},
                      {"labels", registration.labels},
                      {"ca_pem", registration.ca_pem},
                      {"credentials", registration.credentials}};
  return replace_file(file_of(state_folder, registration),
                      to_json(stored, JsonLayout::indented) + "\n", 0600);
}

Result<> remove_registration(const fs::path& state_folder, const Registration& registration) {
  const fs::path file = file_of(state_folder, registration);
  // A draft holds credentials too.
  remove_drafts_of(file);
  if (::unlink(file.c_str()) != 0) return fail_errno("cannot remove {}", file.string());
  return {};
}

}  // namespace gpu_runner
