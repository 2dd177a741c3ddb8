#include "agent/git/config_file.hpp"

#include <fcntl.h>

#include "agent/git/library.hpp"
#include "support/text.hpp"

namespace gpu_runner::git {
namespace {

std::string escaped(std::string_view text) {
  return replace_all(replace_all(replace_all(text, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n");
}

// Scripts search the file for values, so quotes stand only where git puts them too.
std::string value_text(std::string_view value) {
  const bool needs_quotes = value.find_first_of("#;") != value.npos || trim(value) != value;
  return needs_quotes ? '"' + escaped(value) + '"' : escaped(value);
}

std::string section_header(std::string_view section) {
  const auto dot = section.find('.');
  if (dot == section.npos) return fmt::format("[{}]\n", section);
  return fmt::format("[{} \"{}\"]\n", section.substr(0, dot), escaped(section.substr(dot + 1)));
}

}  // namespace

// libgit2 would replace the file once for each key, and ext4 starts a write to the disk for every
// replaced file. That took most of the time of a small checkout, so new values are appended.
Result<> set_config(const fs::path& file, const ConfigValues& values, mode_t mode) {
  std::string text;
  std::string section;
  for (const auto& [key, value] : values) {
    TRY(unset_config(file, key));
    const auto dot = key.rfind('.');
    if (section != key.substr(0, dot)) {
      section = key.substr(0, dot);
      text += section_header(section);
    }
    text += fmt::format("\t{} = {}\n", key.substr(dot + 1), value_text(value));
  }
  if (!read_file(file).value_or("\n").ends_with('\n')) text.insert(0, "\n");
  TRY_ASSIGN(const Fd output, open_file(file, O_WRONLY | O_CREAT | O_APPEND, mode));
  const auto written = write_all(output.get(), text);
  if (!written) return fail("cannot write {}: {}", file.string(), written.error().message);
  return {};
}

Result<> unset_config(const fs::path& file, const std::string& key, const char* pattern) {
  // Most keys are not there, which takes libgit2 far longer to find out.
  const std::string name = to_lower(key.substr(key.rfind('.') + 1));
  if (!contains(to_lower(read_file(file).value_or("")), name)) return {};
  start_library();
  Config config;
  TRY(check(git_config_open_ondisk(config.out(), file.c_str()), "read " + file.string()));
  const int code = git_config_delete_multivar(config, key.c_str(), pattern);
  return check(code == GIT_ENOTFOUND ? 0 : code, "write " + file.string());
}

}  // namespace gpu_runner::git
