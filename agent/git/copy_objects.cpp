#include "agent/git/copy_objects.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "agent/common/mirrors/checksum.hpp"
#include "support/text.hpp"

namespace gpu_runner::git {
namespace {

// As far as git follows a chain of alternates.
constexpr int deepest_alternate = 5;
constexpr std::size_t block_size = 1024 * mib;

// No descriptor if the file has gone, which `git gc` may cause at any time. A link is refused:
// root would publish whatever it points to.
Result<Fd> open_source(const fs::path& path) {
  constexpr int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  Fd file(::open(path.c_str(), flags | O_NOATIME));
  if (!file && errno == EPERM) file.reset(::open(path.c_str(), flags));
  if (!file && errno == ENOENT) return file;
  if (!file && errno != ELOOP) return fail_errno("cannot read {}", path.string());
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return fail("{} is not a plain file; replace it with a copy", path.string());
  }
  return file;
}

// copy_file_range() shares blocks where the file system can, but does not cross file systems.
bool copy_content(int from, int to) {
  ssize_t count = 0;
  do {
    count = ::copy_file_range(from, nullptr, to, nullptr, block_size, 0);
    if (count < 0) count = ::sendfile(to, from, nullptr, block_size);
  } while (count > 0);
  return count == 0;
}

Result<> copy_file(const fs::path& from, const fs::path& to, const fs::path& scratch) {
  TRY_ASSIGN(const Fd source, open_source(from));
  if (!source) return {};
  const fs::path aside = scratch / "object";
  TRY_ASSIGN(const Fd copy, open_file(aside, O_WRONLY | O_CREAT | O_TRUNC));
  if (!copy_content(source.get(), copy.get()) || ::fchmod(copy.get(), 0444) != 0 ||
      ::rename(aside.c_str(), to.c_str()) != 0) {
    return fail_errno("cannot copy {} to {}", from.string(), to.string());
  }
  return {};
}

std::vector<std::string> missing_names(const fs::path& source, const fs::path& target) {
  std::vector<std::string> missing;
  std::ranges::set_difference(list_folder(source), list_folder(target),
                              std::back_inserter(missing));
  return missing;
}

Result<> copy_loose(const fs::path& source, const fs::path& target, const fs::path& scratch) {
  for (const auto& folder : list_folder(source)) {
    if (folder.size() != 2) continue;
    for (const auto& name : missing_names(source / folder, target / folder)) {
      if (!is_object_id(folder + name)) continue;
      TRY(make_folders(target / folder));
      TRY(copy_file(source / folder / name, target / folder / name, scratch));
    }
  }
  return {};
}

// A pack counts once its index is there, so the index comes last.
Result<> copy_packs(const fs::path& source, const fs::path& target, const fs::path& scratch) {
  for (const auto& index : missing_names(source, target)) {
    if (index.starts_with('.') || !index.ends_with(".idx")) continue;
    const fs::path pack = fs::path(index).replace_extension(".pack");
    TRY(make_folders(target));
    TRY(copy_file(source / pack, target / pack, scratch));
    if (path_exists(target / pack)) TRY(copy_file(source / index, target / index, scratch));
  }
  return {};
}

Result<> copy_with_alternates(const fs::path& source, const fs::path& target,
                              const fs::path& scratch, int depth) {
  // In this order, because objects move from loose files into packs.
  TRY(copy_loose(source, target, scratch));
  TRY(copy_packs(source / "pack", target / "pack", scratch));
  if (depth == deepest_alternate) return {};
  for (const auto& line : split(read_file(source / "info/alternates", mib).value_or(""), '\n')) {
    if (line.empty() || line.starts_with('#')) continue;
    TRY(copy_with_alternates(source / line, target, scratch, depth + 1));
  }
  return {};
}

}  // namespace

Result<> copy_objects(const fs::path& source, const fs::path& target, const fs::path& scratch) {
  return copy_with_alternates(source, target, scratch, 0);
}

Result<> copy_lfs_objects(const fs::path& source, const fs::path& target, const fs::path& scratch) {
  constexpr std::size_t name_size = 64;
  for (const fs::path first : list_folder(source)) {
    for (const auto& second : list_folder(source / first)) {
      const fs::path folder = first / second;
      for (const auto& name : missing_names(source / folder, target / folder)) {
        if (name.size() != name_size || !name.starts_with(first.string() + second)) continue;
        TRY(make_folders(target / folder));
        TRY(copy_file(source / folder / name, target / folder / name, scratch));
      }
    }
  }
  return {};
}

}  // namespace gpu_runner::git
