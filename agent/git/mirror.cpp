#include "agent/git/mirror.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/common/mirrors/entry.hpp"
#include "agent/git/copy_objects.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view mirror_config =
    "[core]\n\trepositoryformatversion = 0\n\tbare = true\n[gc]\n\tauto = 0\n"
    "[uploadpack]\n\tallowFilter = true\n\tallowAnySHA1InWant = true\n";
constexpr std::size_t largest_table = 1024 * mib;

// Like replace_file(), but it does not wait for the disk: each request writes these files again if
// they are wrong.
Result<> update_file(const fs::path& path, std::string_view text) {
  const auto old = read_file(path, largest_table);
  if (old && *old == text) return {};
  const fs::path aside = path.string() + ".new";
  TRY(write_file(aside, text));
  if (::chmod(aside.c_str(), 0644) != 0 || ::rename(aside.c_str(), path.c_str()) != 0) {
    return fail_errno("cannot write {}", path.string());
  }
  return {};
}

Result<> remove_unfinished_packs(const fs::path& entry) {
  for (const auto& name : list_folder(entry / "objects/pack")) {
    const bool whole = name.ends_with(".pack") || name.ends_with(".idx");
    if (name.ends_with(".lock") || (name.starts_with("pack_git2_") && !whole)) {
      TRY(remove_tree(entry / "objects/pack" / name));
    }
  }
  return {};
}

Result<> copy_shallow_boundary(const fs::path& from, const fs::path& to) {
  if (!path_exists(from)) return remove_tree(to);
  TRY_ASSIGN(const std::string text, read_file(from));
  std::string ids;
  for (const auto& line : split(text, '\n')) {
    if (git::is_object_id(line)) ids += line + '\n';
  }
  return update_file(to, ids);
}

// Inodes are used again, so the folder's time of birth counts too.
Result<> drop_earlier_repository(const fs::path& git_folder, const fs::path& entry) {
  struct statx status{};
  if (::statx(AT_FDCWD, git_folder.c_str(), 0, STATX_INO | STATX_BTIME, &status) != 0) {
    return fail_errno("cannot look at {}", git_folder.string());
  }
  const std::string identity =
      fmt::format("{} {}.{}\n", status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
  if (read_file(entry / "source").value_or(identity) != identity) {
    for (const char* name : {"packed-refs", "lfs", "objects"}) {
      TRY(remove_tree(entry / name));
    }
    TRY(make_folders(entry / "objects/pack"));
  }
  return update_file(entry / "source", identity);
}

}  // namespace

Result<TempFolder> prepare_mirror(const fs::path& entry) {
  TRY(remove_unfinished_packs(entry));
  TRY(make_folders(entry / "objects/pack"));
  TRY(make_folders(entry / "refs"));
  TRY(update_file(entry / "config", mirror_config));
  if (read_file(entry / "HEAD").value_or("").empty()) {
    TRY(update_file(entry / "HEAD", "ref: refs/heads/main\n"));
  }
  return make_scratch_folder(entry);
}

git::Refs stored_refs(const fs::path& entry) {
  git::Refs refs =
      git::parse_packed_refs(read_file(entry / "packed-refs", largest_table).value_or(""));
  std::erase_if(refs, [](const auto& ref) {
    return !git::is_object_id(ref.second) || !git::is_full_ref_name(ref.first);
  });
  return refs;
}

Result<> publish_refs(const fs::path& entry, const git::Refs& refs,
                      const std::string& default_branch) {
  TRY(update_file(entry / "packed-refs", git::packed_refs_text(refs)));
  if (default_branch.empty()) return {};
  return update_file(entry / "HEAD", fmt::format("ref: {}\n", default_branch));
}

Result<> import_objects(git_repository* source, const fs::path& entry, const fs::path& scratch) {
  // A linked worktree keeps neither of these itself.
  const fs::path common = git_repository_commondir(source);
  TRY(drop_earlier_repository(common, entry));
  TRY(git::copy_objects(common / "objects", entry / "objects", scratch));
  return copy_shallow_boundary(common / "shallow", entry / "shallow");
}

}  // namespace gpu_runner
