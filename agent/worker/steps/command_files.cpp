#include "agent/worker/steps/command_files.hpp"

#include <array>

#include "agent/log/pair_file.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t largest_command_file = 16 * mib;
constexpr std::size_t largest_summary = mib;

struct FileKind {
  std::string_view key;
  std::string_view prefix;
};

constexpr std::array<FileKind, 7> file_kinds{{{"path", "add_path_"},
                                              {"env", "set_env_"},
                                              {"step_summary", "step_summary_"},
                                              {"state", "save_state_"},
                                              {"output", "set_output_"},
                                              {"artifacts", "artifacts_"},
                                              {"artifacts_list", "artifacts_list_"}}};

// Zero also for what is no regular file any more: reading a FIFO would never end.
std::uintmax_t size_of(const fs::path& file) {
  std::error_code error;
  const auto size = fs::file_size(file, error);
  return error ? 0 : size;
}

Result<std::string> content_of(const fs::path& file) {
  return size_of(file) == 0 ? std::string() : read_file(file, largest_command_file);
}

Result<> read_paths(const fs::path& file, StepEffects& effects) {
  TRY_ASSIGN(const std::string text, content_of(file));
  for (auto& line : split(replace_all(to_utf8(text), "\r", "\n"), '\n')) {
    if (!line.empty()) effects.exports.path.push_back(std::move(line));
  }
  return {};
}

Result<> read_pairs(const fs::path& file,
                    const std::function<void(std::string, std::string)>& take) {
  TRY_ASSIGN(const std::string text, content_of(file));
  PairFile parsed = parse_pair_file(text);
  for (auto& [name, value] : parsed.pairs) {
    take(std::move(name), std::move(value));
  }
  if (parsed.error) return Failure(*parsed.error);
  return {};
}

Result<> read_into(const fs::path& file, Object& values) {
  return read_pairs(file, [&](std::string name, std::string value) {
    values.set(std::move(name), std::move(value));
  });
}

Result<> read_summary(const fs::path& file, StepLog& log) {
  if (const auto size = size_of(file); size > largest_summary) {
    log.error(fmt::format(
        "$GITHUB_STEP_SUMMARY upload aborted, supports content up to a size of {}k, got {}k.",
        largest_summary / kib, size / kib));
    return {};
  }
  TRY_ASSIGN(const std::string text, content_of(file));
  if (!text.empty()) log.summary(text);
  return {};
}

}  // namespace

Result<CommandFiles> CommandFiles::create(const fs::path& temp) {
  const fs::path folder = temp / "_runner_file_commands";
  TRY(make_folders(folder));
  const std::string suffix = random_uuid();
  CommandFiles files;
  for (const auto& [key, prefix] : file_kinds) {
    const fs::path file = folder / fmt::format("{}{}", prefix, suffix);
    TRY(write_file(file, ""));
    files.paths_.set(std::string(key), file.string());
  }
  return files;
}

bool CommandFiles::read(StepEffects& effects, StepLog& log) const {
  bool well_formed = true;
  const auto check = [&](std::string_view key, const Result<>& result) {
    if (result) return;
    log.error(fmt::format("Unable to process file command '{}' successfully.", key));
    log.error(result.error().message);
    well_formed = false;
  };
  const auto take_variable = [&](std::string name, std::string value) {
    export_variable(std::move(name), std::move(value), "'$GITHUB_ENV'", effects, log);
  };
  check("path", read_paths(path("path"), effects));
  check("env", read_pairs(path("env"), take_variable));
  check("step_summary", read_summary(path("step_summary"), log));
  check("state", read_into(path("state"), effects.state));
  check("output", read_into(path("output"), effects.outputs));
  return well_formed;
}

bool artifacts_file_is_enabled(const JobFacts& facts) {
  return facts.flag("actions_runner_allow_artifacts_file") ||
         is_switched_on(facts.host_variable("ACTIONS_RUNNER_ALLOW_ARTIFACTS_FILE"));
}

void export_variable(std::string name, std::string value, std::string_view means,
                     StepEffects& effects, StepLog& log) {
  if (equals_ignoring_case(name, "NODE_OPTIONS")) {
    log.error(fmt::format("Can't store NODE_OPTIONS output parameter using {} command.", means));
    return;
  }
  effects.exports.env.emplace_back(std::move(name), std::move(value));
}

}  // namespace gpu_runner
