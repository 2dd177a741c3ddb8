#include "agent/common/system/mount_table.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The kernel writes a space, a tab, a line break and a backslash as three octal digits.
std::string unescape(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto code = text.front() == '\\' ? parse_integer(text.substr(1, 3), 8) : std::nullopt;
    plain += code ? static_cast<char>(*code) : text.front();
    text.remove_prefix(std::min<std::size_t>(code ? 4 : 1, text.size()));
  }
  return plain;
}

}  // namespace

Result<std::vector<MountEntry>> read_mount_table() {
  constexpr std::ptrdiff_t fixed_fields = 6;
  TRY_ASSIGN(const std::string text, read_file("/proc/self/mountinfo"));
  std::vector<MountEntry> table;
  for (const auto& line : split(text, '\n')) {
    const auto fields = split(line, ' ');
    if (std::ssize(fields) < fixed_fields) continue;
    const auto dash = std::find(fields.begin() + fixed_fields, fields.end(), "-");
    if (fields.end() - dash < 3) continue;
    table.push_back({.id = static_cast<std::uint64_t>(parse_integer(fields[0]).value_or(0)),
                     .point = unescape(fields[4]),
                     .type = dash[1],
                     .source = dash[2],
                     .read_only = fields[5].starts_with("ro")});
  }
  std::ranges::sort(table, {}, &MountEntry::point);
  return table;
}

std::optional<std::uint64_t> mount_id_of(const fs::path& path) {
  struct statx status{};
  constexpr int flags = AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT;
  if (::statx(AT_FDCWD, path.c_str(), flags, STATX_MNT_ID, &status) != 0) return std::nullopt;
  return status.stx_mnt_id;
}

}  // namespace gpu_runner
