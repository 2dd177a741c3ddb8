#include "agent/common/system/user.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/keyctl.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "agent/contract/paths.hpp"
#include "agent/supervisor/disk/disk_image.hpp"
#include "agent/supervisor/view/layer.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Not in the state folder: two runners on one machine must not hand out the same id.
constexpr std::string_view lock_folder = "/run/gpu-runner-users";

std::string with_entry(std::string_view table, const std::string& entry) {
  const std::string own_prefix = fmt::format("{}:", sandbox_user);
  std::string result = entry;
  for (const auto& line : split(table, '\n')) {
    if (!line.empty() && !line.starts_with(own_prefix)) result.append(line) += '\n';
  }
  return result;
}

// The session keyring is inherited, so it is the operator's or shared by all jobs of the service.
// The user's keyrings outlive the job that had this id before. A kernel may have none of them.
void start_with_empty_keyrings() {
  ::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr);
  ::syscall(SYS_keyctl, KEYCTL_CLEAR, KEY_SPEC_USER_KEYRING);
  ::syscall(SYS_keyctl, KEYCTL_CLEAR, KEY_SPEC_USER_SESSION_KEYRING);
  const long persistent = ::syscall(SYS_keyctl, KEYCTL_GET_PERSISTENT, -1, KEY_SPEC_THREAD_KEYRING);
  if (persistent > 0) ::syscall(SYS_keyctl, KEYCTL_CLEAR, persistent);
  // As in a login session; without it a job could not read the keys that it adds for its user.
  ::syscall(SYS_keyctl, KEYCTL_LINK, KEY_SPEC_USER_KEYRING, KEY_SPEC_SESSION_KEYRING);
}

}  // namespace

Result<std::optional<Fd>> try_lock_id(uid_t id) {
  TRY(make_folders(lock_folder, 0700));
  return try_lock_file(fs::path(lock_folder) / std::to_string(id));
}

Result<UserLease> lease_user(const SandboxSpec& sandbox) {
  for (int index = 1; index <= sandbox.job_uids; ++index) {
    const uid_t uid = sandbox.store_uid + index;
    TRY_ASSIGN(auto lock, try_lock_id(uid));
    if (lock) return UserLease{{uid, sandbox.store_uid, sandbox.groups}, std::move(*lock)};
  }
  return fail("all {} user ids for jobs are in use; raise sandbox.uid_count", sandbox.job_uids);
}

User store_user(const SandboxSpec& sandbox) {
  if (!sandbox.enabled) return {::geteuid(), ::getegid()};
  return {sandbox.store_uid, sandbox.store_uid};
}

Result<> become(const User& user) {
  for (unsigned long capability = 0; ::prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
    if (::prctl(PR_CAPBSET_DROP, capability) != 0) return fail_errno("cannot drop capabilities");
  }
  const bool changed = ::setgroups(user.groups.size(), user.groups.data()) == 0 &&
                       ::setresgid(user.gid, user.gid, user.gid) == 0 &&
                       ::setresuid(user.uid, user.uid, user.uid) == 0 &&
                       ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
  if (!changed) return fail_errno("cannot become user {} (see sandbox.first_uid)", user.uid);
  shield_process();
  return {};
}

void shield_process() {
  start_with_empty_keyrings();
  // Steps run as this user too, and must not read this process's memory or descriptors.
  ::prctl(PR_SET_DUMPABLE, 0);
}

bool keep_capability(int capability) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  sets[CAP_TO_INDEX(capability)] = {.effective = CAP_TO_MASK(capability),
                                    .permitted = CAP_TO_MASK(capability)};
  return ::syscall(SYS_capset, &header, sets.data()) == 0;
}

std::string passwd_with(const User& user, std::string_view host_passwd) {
  return with_entry(host_passwd, fmt::format("{}:*:{}:{}:gpu-runner job:{}:/bin/bash\n",
                                             sandbox_user, user.uid, user.gid, sandbox_home));
}

std::string group_with(const User& user, std::string_view host_group) {
  return with_entry(host_group, fmt::format("{}:x:{}:\n", sandbox_user, user.gid));
}

Result<> provide_folder(const fs::path& folder, const User& owner, mode_t mode) {
  const auto is_ready = [&] {
    struct stat status{};
    return ::lstat(folder.c_str(), &status) == 0 && status.st_uid == owner.uid;
  };
  if (is_ready()) return {};
  TRY(make_folders(folder.parent_path(), 0700));
  TRY_ASSIGN(const Fd lock, lock_file(folder.parent_path() / ".creating"));
  if (is_ready()) return {};
  TRY(remove_tree(folder));
  TRY(make_folders(folder, mode));
  if (::chown(folder.c_str(), owner.uid, owner.gid) != 0) {
    return fail_errno("cannot give {} to user {}", folder.string(), owner.uid);
  }
  return {};
}

Result<> remove_job_tree(const fs::path& tree) {
  drop_disk_image(tree);
  const Fd folder(::open(tree.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (::fstat(folder.get(), &status) != 0 || status.st_uid == ::geteuid()) return remove_tree(tree);
  // With layers it has files of many owners. No process of the job is left to swap a folder for a
  // link, and the removal follows none.
  if (path_exists(layers_of(tree))) return remove_tree(tree);
  // This changes the calling thread alone, and suspends root's rights over files.
  const int before = ::setfsuid(status.st_uid);
  std::ignore = empty_folder(folder.get(), ".");
  ::setfsuid(static_cast<uid_t>(before));
  // What is left, containers have written as other users. No link is followed.
  return remove_tree(tree);
}

}  // namespace gpu_runner
