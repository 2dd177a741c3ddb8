#include "agent/supervisor/mirrors/warm_tree.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <sys/prctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdio>
#include <ctime>

namespace gpu_runner::warm {
namespace {

constexpr int folder_flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;

// This process then has the job's user id, but is outside the job's namespaces, so the job cannot
// reach it. become() would empty that user's keyrings. It keeps the right to make the mirror its
// root, which libgit2 must be started before.
Result<> give_up_root(const Owner& owner) {
  const bool changed =
      ::prctl(PR_SET_KEEPCAPS, 1) == 0 && ::setgroups(0, nullptr) == 0 &&
      ::setresgid(owner.gid, owner.gid, owner.gid) == 0 &&
      ::setresuid(owner.uid, owner.uid, owner.uid) == 0 && keep_capability(CAP_SYS_CHROOT) &&
      ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && ::prctl(PR_SET_DUMPABLE, 0) == 0;
  return changed ? Result<>() : fail_errno("cannot become user {}", owner.uid);
}

}  // namespace

bool records_every_write(const fs::path& folder) {
  struct statfs disk{};
  if (::statfs(folder.c_str(), &disk) != 0) return false;
  const auto type = static_cast<std::uint32_t>(disk.f_type);
  return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC;
}

Result<std::size_t> WarmTree::prepare(const EntryPoints& code, const fs::path& mirror,
                                      const std::string& commit, const Owner& owner) const {
  TRY_ASSIGN(const Fd top, open_files(owner));
  // One time for all files, so that make takes none of them for older than another.
  NextUse next{owner};
  ::clock_gettime(CLOCK_REALTIME, &next.time);
  TRY_ASSIGN(Manifest manifest, sweep_for(top, next));
  // A new file: the last job may still have a link to the old one.
  TRY(remove_tree(folder_ / "manifest"));
  TRY_ASSIGN(const Fd record, open_file(folder_ / "manifest", O_WRONLY | O_CREAT | O_EXCL, 0644));
  const bool changes_user = owner.uid != ::geteuid();
  if (changes_user) {
    if (::chdir(mirror.c_str()) != 0) return fail_errno("cannot enter {}", mirror.string());
    TRY(give_up_root(owner).and_then(code.lock_into_folder));
  }
  TRY_ASSIGN(const std::size_t written,
             code.update_tree(changes_user ? "/" : mirror, commit, top, manifest.top, next.time));
  TRY(write_all(record.get(), encode_manifest(manifest)));
  return written;
}

Result<> WarmTree::lend(const Fd& folder, const std::string& name) const {
  const fs::path parcel = folder_ / "parcel";
  TRY(remove_tree(parcel / "manifest"));
  if (::link((folder_ / "manifest").c_str(), (parcel / "manifest").c_str()) != 0 ||
      ::renameat2(AT_FDCWD, parcel.c_str(), folder.get(), name.c_str(), RENAME_NOREPLACE) != 0) {
    return fail_errno("cannot hand it over");
  }
  return {};
}

Result<> WarmTree::take_back(const Fd& checkout) const {
  TRY_ASSIGN(Manifest manifest, read_manifest(folder_ / "manifest"));
  TRY_ASSIGN(const Fd top, open_files(manifest.owner));
  // Moving a file changes its ctime, so those at the top can never be proved untouched.
  for (const Entry& entry : manifest.top.children) {
    const char* name = entry.name.c_str();
    struct stat status{};
    if (entry.is_folder() && ::fstatat(checkout.get(), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        status.st_ino == entry.stamp.inode) {
      ::renameat(checkout.get(), name, top.get(), name);
    }
  }
  // The next job gets it swept again. This keeps the job's output and secrets out of the store.
  auto swept = sweep(top, checkout, manifest, std::nullopt);
  if (!swept) TRY(remove_tree(folder_ / "parcel"));
  return swept;
}

std::optional<uid_t> WarmTree::user() const {
  struct stat status{};
  if (::lstat((folder_ / "parcel").c_str(), &status) != 0) return std::nullopt;
  return status.st_uid;
}

Result<Fd> WarmTree::open_files(const Owner& owner) const {
  TRY(make_folders(folder_, 0700));
  const fs::path files = folder_ / "parcel/files";
  TRY(make_folders(files));
  for (const fs::path& path : {files.parent_path(), files}) {
    if (::lchown(path.c_str(), owner.uid, owner.gid) != 0) {
      return fail_errno("cannot give {} to user {}", path.string(), owner.uid);
    }
  }
  return open_file(files, folder_flags);
}

// Without a manifest nothing is proved, and so everything goes.
Result<Manifest> WarmTree::sweep_for(const Fd& top, const NextUse& next) const {
  Manifest manifest = read_manifest(folder_ / "manifest").value_or(Manifest());
  TRY(make_folders(folder_ / "trash", 0700));
  TRY_ASSIGN(const Fd trash, open_file(folder_ / "trash", folder_flags));
  TRY(sweep(top, trash, manifest, next));
  TRY(empty_folder(trash.get(), "."));
  return manifest;
}

}  // namespace gpu_runner::warm
