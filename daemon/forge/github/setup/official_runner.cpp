#include "daemon/forge/github/setup/official_runner.hpp"

#include <algorithm>
#include <array>

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t largest_file = mib;

constexpr auto pin_variables = std::to_array<std::string_view>(
    {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "NV_GPU", "ROCR_VISIBLE_DEVICES",
     "HIP_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"});

constexpr auto runner_programs =
    std::to_array<std::string_view>({"Runner.Listener", "Runner.Worker", "RunnerService.js",
                                     "run.sh", "run-helper.sh", "runsvc.sh"});

// Nothing for all of them.
std::optional<int> count_devices(std::string_view value) {
  std::string list = to_lower(value);
  std::erase_if(list, [](char c) { return c == '"' || c == '\'' || c == ' '; });
  if (list == "all") return std::nullopt;
  int count = 0;
  for (const std::string& device : split(list, ',')) {
    // The runtimes stop at the first entry that names no device.
    if (device.empty() || device.starts_with('-') || device == "none" || device == "void" ||
        device == "nodevfiles") {
      break;
    }
    ++count;
  }
  return count;
}

Result<std::string> read_if_present(const fs::path& file) {
  return path_exists(file) ? read_regular_file(file, largest_file) : std::string();
}

Result<Value> read_document(const fs::path& file) {
  TRY_ASSIGN(const std::string text, read_regular_file(file, largest_file));
  auto document = parse_document(text);
  if (!document)
    return fail("{} is not JSON; a runner from Windows cannot be moved", file.string());
  return document;
}

// The server may have sent newer forms of two files, which the official runner prefers.
Result<Identity> read_identity_in(const fs::path& folder) {
  Object files;
  for (const char* name : {settings_file, credentials_file, key_file}) {
    TRY_ASSIGN(Value document, read_document(folder / name));
    files.set(name, std::move(document));
  }
  for (const std::string name : {settings_file, credentials_file}) {
    Object migrated = files;
    migrated.set(name, read_document(folder / (name + "_migrated")).value_or(Value()));
    if (read_identity(migrated)) files = std::move(migrated);
  }
  return read_identity(files);
}

bool runs_from(const fs::path& process, const fs::path& folder) {
  auto paths = split(read_file(process / "cmdline", largest_file).value_or(""), '\0');
  // A script is the second word, after its interpreter.
  paths.resize(std::min<std::size_t>(paths.size(), 2));
  std::error_code unreadable;
  paths.push_back(fs::read_symlink(process / "exe", unreadable).string());
  const fs::path current = fs::read_symlink(process / "cwd", unreadable);
  return std::ranges::any_of(paths, [&](const fs::path& path) {
    return std::ranges::count(runner_programs, path.filename().string()) > 0 &&
           is_within(fs::weakly_canonical((current / path).parent_path(), unreadable), folder);
  });
}

}  // namespace

RunnerEnvironment read_runner_environment(std::string_view env_file, std::string_view path_file) {
  RunnerEnvironment environment;
  if (const auto path = trim(without_bom(path_file)); !path.empty()) {
    environment.variables.set("PATH", path);
  }
  // As the official runner reads it: no quotes, escapes or `export`.
  for (std::string line : split(without_bom(env_file), '\n')) {
    if (line.ends_with('\r')) line.pop_back();
    const auto equals = line.find('=');
    if (equals == 0 || equals == std::string::npos || line.starts_with('#')) continue;
    const std::string name = line.substr(0, equals);
    const std::string value = line.substr(equals + 1);
    if (std::ranges::count(pin_variables, name) > 0) {
      environment.pins.push_back(name);
      // Each narrows what the others leave, but an empty one may only hide the other vendor's.
      const auto count = count_devices(value);
      const bool narrower = count > 0 && (environment.gpus == 0 || count < environment.gpus);
      if (!environment.gpus || narrower) environment.gpus = count;
    } else if (name.starts_with("ACTIONS_RUNNER_HOOK_JOB_")) {
      environment.hooks.push_back(name);
    } else if (!value.empty()) {
      environment.variables.set(name, value);
    }
  }
  return environment;
}

Result<OfficialRunner> read_official_runner(const fs::path& folder) {
  if (!path_exists(folder / settings_file)) {
    return bad_input("it has no {}; name the folder in which config.sh was run", settings_file);
  }
  TRY_ASSIGN(Identity identity, read_identity_in(folder));
  TRY_ASSIGN(const std::string env_file, read_if_present(folder / ".env"));
  TRY_ASSIGN(const std::string path_file, read_if_present(folder / ".path"));
  return OfficialRunner{std::move(identity), read_runner_environment(env_file, path_file)};
}

std::optional<pid_t> find_runner_process(const fs::path& folder) {
  for (const std::string& name : list_folder("/proc")) {
    const auto id = parse_integer(name);
    if (id && runs_from(fs::path("/proc") / name, folder)) return static_cast<pid_t>(*id);
  }
  return std::nullopt;
}

}  // namespace gpu_runner
