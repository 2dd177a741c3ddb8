#include "agent/supervisor/cgroup/hierarchy.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner::cgroups {
namespace {

struct Mount {
  bool v2 = false;
  fs::path top;
  fs::path folder;
  std::vector<std::string> options;
};

// Newest first, because a mount may cover an older one.
std::vector<Mount> find_mounts() {
  std::vector<Mount> mounts;
  for (const auto& line : split(read_file("/proc/self/mountinfo").value_or(""), '\n')) {
    if (!contains(line, " - cgroup")) continue;
    const auto fields = split(line, ' ');
    if (fields.size() < 10 || !fields[4].starts_with("/sys/fs/cgroup")) continue;
    const bool v2 = contains(line, " - cgroup2 ");
    struct statfs seen{};
    if (::statfs(fields[4].c_str(), &seen) != 0) continue;
    if (seen.f_type != (v2 ? CGROUP2_SUPER_MAGIC : CGROUP_SUPER_MAGIC)) continue;
    mounts.push_back({v2, fields[3], fields[4], split(fields.back(), ',')});
  }
  std::ranges::reverse(mounts);
  return mounts;
}

fs::path rebase(const fs::path& path, const fs::path& from, const fs::path& to) {
  const fs::path rest = path.lexically_relative(from);
  return rest == "." ? to : to / rest;
}

}  // namespace

bool Hierarchy::has(std::string_view controller) const {
  return std::ranges::count(controllers, controller) > 0;
}

fs::path Hierarchy::folder_of(const fs::path& name) const {
  return rebase(name, top, mount);
}

fs::path Hierarchy::name_of(const fs::path& folder) const {
  return rebase(folder, mount, top);
}

std::vector<Hierarchy> find_hierarchies() {
  const auto mounts = find_mounts();
  std::vector<Hierarchy> found;
  for (const auto& line : split(read_file("/proc/self/cgroup").value_or(""), '\n')) {
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const auto controllers = split(line.substr(first + 1, second - first - 1), ',');
    const fs::path own = line.substr(second + 1);
    const auto mount = std::ranges::find_if(mounts, [&](const Mount& each) {
      const bool same =
          controllers.empty() ? each.v2 : std::ranges::count(each.options, controllers[0]) > 0;
      return same && !contains(each.top.string(), "/..") && is_within(own, each.top);
    });
    if (mount == mounts.end()) continue;
    found.insert(mount->v2 ? found.begin() : found.end(),
                 {controllers, mount->folder, mount->top, own});
  }
  return found;
}

std::vector<fs::path> subtree(const fs::path& folder) {
  std::vector<fs::path> found;
  if (is_folder(folder)) found.push_back(folder);
  for (std::size_t next = 0; next < found.size(); ++next) {
    std::error_code error;
    for (fs::directory_iterator entry(found[next], error); entry != fs::directory_iterator();
         entry.increment(error)) {
      if (entry->is_directory(error)) found.push_back(entry->path());
    }
  }
  std::ranges::reverse(found);
  return found;
}

std::string read_value(const fs::path& file) {
  return std::string(trim(read_file(file).value_or("")));
}

std::uint64_t read_counter(const fs::path& file, std::string_view key) {
  for (const auto& line : split(read_value(file), '\n')) {
    const auto words = split(line, ' ');
    if (words.size() != 2 || words[0] != key) continue;
    return static_cast<std::uint64_t>(parse_integer(words[1]).value_or(0));
  }
  return 0;
}

Result<> write_value(const fs::path& file, std::string_view value) {
  TRY_ASSIGN(const Fd control, open_file(file, O_WRONLY));
  if (::write(control.get(), value.data(), value.size()) >= 0) return {};
  return fail_errno("cannot write '{}' to {}", value, file.string());
}

}  // namespace gpu_runner::cgroups
