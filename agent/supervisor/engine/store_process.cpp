#include "agent/supervisor/engine/store_process.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "agent/common/system/fork.hpp"
#include "agent/common/system/mounts.hpp"
#include "agent/supervisor/ids/job_ids.hpp"
#include "agent/supervisor/view/host_view.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

constexpr const char* store_place = "/run/gpu-runner-images";

// Some images have owners near 2^30, which fail a pull unless they are mapped. They go to the
// host's ids from 2^31 on, which nobody has because many programs take them as negative. No file
// keeps such an owner in the store. A runner in a user namespace of its own cannot give them.
Result<Fd> make_store_namespace(uid_t first) {
  constexpr uid_t half = 1U << 31U;
  const std::string own = fmt::format("0 {} {}\n", first, id_range_size);
  const std::string wide =
      own + fmt::format("{} {} {}\n", id_range_size, half, half - id_range_size);
  return make_namespace_as(first, [&] {
    auto made = make_user_namespace(wide, wide);
    return made ? std::move(made) : make_user_namespace(own, own);
  });
}

Result<> enter_store(const HostSpec& spec, const ImageStore& store, const Fd& users) {
  TRY(stop_propagation());
  TRY_ASSIGN(const auto mount, DetachedMount::of(store.folder(), MountAccess::writable));
  TRY(mount_new("tmpfs", spec.state_folder, "mode=0"));
  TRY(hide_host_services());
  TRY(mount_new("proc", "/proc", ""));
  TRY(mount.attach(store_place));
  const bool entered = ::chdir("/") == 0 && ::setgroups(0, nullptr) == 0 &&
                       ::setns(users.get(), CLONE_NEWUSER) == 0 && ::setresgid(0, 0, 0) == 0 &&
                       ::setresuid(0, 0, 0) == 0 && ::unshare(CLONE_NEWNS | CLONE_NEWIPC) == 0 &&
                       ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
  if (!entered) return fail_errno("cannot become the user of the node's images");
  shield_process();
  return {};
}

}  // namespace

Result<> run_in_store(const HostSpec& spec, Kind kind, std::vector<int> kept, const StoreWork& work,
                      const std::function<void()>& meanwhile) {
  const ImageStore store(spec.state_folder, kind);
  const uid_t owner = first_store_id(spec);
  TRY(store.create(owner));
  TRY_ASSIGN(const auto scratch, store.make_scratch(owner));
  TRY_ASSIGN(const Fd users, make_store_namespace(owner));
  TRY_ASSIGN(Pipe complaint, make_pipe());
  kept.push_back(complaint.write.get());
  const auto run = [&] {
    const auto done = enter_store(spec, store, users).and_then([&] {
      close_all_but(kept);
      return work(ImageStore(store_place), fs::path(store_place) / "scratch" / scratch.first);
    });
    if (!done)
      std::ignore = write_all(complaint.write.get(), done.error().message.substr(0, 4 * kib));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
  };
  TRY_ASSIGN(const pid_t child, fork_to(run, {}, CLONE_NEWNS | CLONE_NEWPID));
  complaint.write.reset();
  if (meanwhile) meanwhile();
  const std::string cause = read_all(complaint.read.get(), 4 * kib).value_or("");
  const int status = wait_for_child(child);
  const fs::path used = store.folder() / "scratch" / scratch.first;
  if (remove_tree(used)) ::unlink(use_file(used).c_str());
  if (status == EXIT_SUCCESS) return {};
  return fail("{}", cause.empty() ? fmt::format("it ended with the status {}", status) : cause);
}

}  // namespace gpu_runner::engine
