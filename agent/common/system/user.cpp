#include "agent/common/system/user.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/keyctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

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

bool keep_capability(std::optional<int> capability) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (capability) {
    sets[CAP_TO_INDEX(*capability)] = {.effective = CAP_TO_MASK(*capability),
                                       .permitted = CAP_TO_MASK(*capability)};
  }
  return ::syscall(SYS_capset, &header, sets.data()) == 0;
}

Result<> drop_capabilities() {
  return keep_capability(std::nullopt) ? Result<>() : fail_errno("cannot drop capabilities");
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

}  // namespace gpu_runner
