#include "agent/store/service.hpp"

#include <sched.h>
#include <sys/resource.h>

#include "agent/sandbox/fork.hpp"
#include "agent/sandbox/mounts.hpp"
#include "agent/sandbox/paths.hpp"
#include "agent/store/apart.hpp"
#include "agent/store/client.hpp"
#include "agent/store/entry.hpp"
#include "agent/store/fill.hpp"
#include "agent/store/tree/loans.hpp"
#include "agent/store/upkeep.hpp"
#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/use_lock.hpp"

namespace gpu_runner {
namespace {

// An archive holds what a forge's resolver says, so no other forge's may write to the same entry.
std::string entry_key(const AgentSpec& spec, StoreRequest::Kind kind, std::string_view url) {
  if (kind != StoreRequest::Kind::archive) return std::string(url);
  const Url resolver = parse_url(spec.job.origin.action_resolver.url).value_or(Url());
  return fmt::format("{}#{}", url, sha256_hex(resolver.origin()));
}

// One request, from a job that is not trusted.
class Errand {
 public:
  Errand(const AgentSpec& spec, StoreRequest request, const Fd& answer)
      : spec_(spec),
        request_(std::move(request)),
        entry_(entry_paths(spec.state_folder, request_.kind,
                           entry_key(spec, request_.kind, request_.url))),
        answer_(answer) {}

  Result<> run(const Fd& job, const StoreHolds& holds) {
    if (!is_local() && !request_.url.starts_with("https://") &&
        !request_.url.starts_with("http://")) {
      return fail("only http and https addresses can be fetched");
    }
    if (has_replaced_packs(entry_.folder)) prune_if_alone();
    TRY_ASSIGN(const Fd use, use_folder(entry_.folder));
    TRY_ASSIGN(const Value details, run_apart([this] { return fill(); }, answer_));
    TRY(holds.add({use_file(entry_.folder)}, use));
    const auto upkeep = start_upkeep();
    TRY_ASSIGN(const fs::path folder, show_to(job));
    send(answer_, {folder, details});
    if (upkeep) wait_for_child(*upkeep);
    return {};
  }

  static void send(const Fd& answer, const StoreItem& item) {
    send(answer, "details", item.details);
    send(answer, "folder", item.folder.string());
  }

  static void send(const Fd& answer, const std::string& key, const Value& value) {
    std::ignore = write_all(answer.get(), to_json(Object{{key, value}}) + "\n");
  }

 private:
  // The repository of `run`, which only the user who started it may be able to read.
  [[nodiscard]] bool is_local() const {
    const std::string& root = spec_.job.origin.local_repository;
    if (request_.kind != StoreRequest::Kind::mirror || root.empty()) return false;
    if (request_.url == root) return true;
    std::error_code ignored;
    return request_.url.starts_with(root + "/.git/modules/") &&
           fs::canonical(request_.url, ignored).string() == request_.url;
  }

  [[nodiscard]] User owner() const {
    return store_user(is_local() ? SandboxSpec() : spec_.sandbox);
  }

  // For a child process. Gives the entry's path from there on.
  [[nodiscard]] Result<fs::path> become_owner() const {
    if (!spec_.sandbox.enabled || is_local()) return entry_.folder;
    TRY_ASSIGN(fs::path folder, bring_entry_within_reach());
    TRY(become(owner()));
    return folder;
  }

  Result<Value> fill() {
    const auto progress = [this](std::string_view line) { send(answer_, "progress", line); };
    TRY(provide_folder(entry_.folder, owner(), 0755));
    TRY_ASSIGN(std::optional<Fd> lock, try_lock_file(entry_.lock));
    if (!lock) {
      progress("Waiting for another job's fetch of " + request_.url);
      TRY_ASSIGN(lock, lock_file(entry_.lock));
    }
    TRY_ASSIGN(const fs::path folder, become_owner());
    return fill_entry(
        {request_, folder, spec_.job.origin.ca_pem, progress, spec_.job.origin.action_resolver});
  }

  void prune_if_alone() const {
    const auto alone = try_lock_file(use_file(entry_.folder));
    if (!alone || !*alone) return;
    const auto prune = [this]() -> Result<Value> {
      TRY_ASSIGN(const fs::path folder, become_owner());
      TRY(remove_replaced_packs(folder));
      return Value();
    };
    std::ignore = run_apart(prune, answer_);
  }

  // Beside the job, and ended with it. A local mirror keeps the packs that its source has.
  [[nodiscard]] std::optional<pid_t> start_upkeep() const {
    if (is_local() || !has_too_many_packs(entry_.folder)) return std::nullopt;
    const auto child = fork_to([this] {
      constexpr int lowest_priority = 19;
      ::setpriority(PRIO_PROCESS, 0, lowest_priority);
      return become_owner().and_then(merge_packs) ? EXIT_SUCCESS : EXIT_FAILURE;
    });
    return child ? std::optional(*child) : std::nullopt;
  }

  // The store's user cannot enter the state folder, and so reaches this one entry only.
  [[nodiscard]] Result<fs::path> bring_entry_within_reach() const {
    fs::path folder = "/dev/shm/entry";
    if (::unshare(CLONE_NEWNS) != 0) return fail_errno("cannot make a mount namespace");
    TRY(stop_propagation());
    TRY_ASSIGN(const auto mount, DetachedMount::of(entry_.folder, MountAccess::writable));
    TRY(mount_new("tmpfs", folder.parent_path(), "mode=755"));
    TRY(mount.attach(folder));
    return folder;
  }

  [[nodiscard]] Result<fs::path> show_to(const Fd& job) const {
    fs::path target = entry_in_job(spec_, request_.kind, request_.url);
    if (!spec_.sandbox.enabled) return target;
    TRY_ASSIGN(const auto mount, DetachedMount::of(entry_.folder, MountAccess::read_only));
    if (::setns(job.get(), CLONE_NEWNS) != 0) return fail_errno("cannot enter the job's sandbox");
    if (list_folder(target).empty()) TRY(mount.attach_without_links(target));
    return target;
  }

  const AgentSpec& spec_;
  StoreRequest request_;
  EntryPaths entry_;
  const Fd& answer_;
};

Result<> answer(const Envelope& received, const AgentSpec& spec, const Fd& job,
                const StoreHolds& holds) {
  TRY_ASSIGN(StoreRequest request, decode_store_request(received.text));
  if (request.kind != StoreRequest::Kind::tree) {
    return Errand(spec, std::move(request), received.attached).run(job, holds);
  }
  TRY_ASSIGN(const StoreItem tree, warm::lend_tree(spec, request, holds, received.attached));
  Errand::send(received.attached, tree);
  return {};
}

}  // namespace

bool serve_store_request(const Fd& channel, const AgentSpec& spec, const Fd& job,
                         StoreHolds& holds) {
  const auto received = receive_envelope(channel);
  if (!received) return false;
  holds.collect();
  const auto child = fork_to([&] {
    close_all_but({received->attached.get(), job.get(), holds.descriptor()});
    adopt_orphans();
    const auto answered = answer(*received, spec, job, holds);
    if (!answered) Errand::send(received->attached, "error", answered.error().message);
    kill_descendants();
    return EXIT_SUCCESS;
  });
  if (!child) Errand::send(received->attached, "error", child.error().message);
  return true;
}

fs::path entry_in_job(const AgentSpec& spec, StoreRequest::Kind kind, std::string_view url) {
  const fs::path folder = entry_paths(spec.state_folder, kind, entry_key(spec, kind, url)).folder;
  return spec.sandbox.enabled ? fs::path(sandbox_provided) / to_string(kind) / folder.filename()
                              : folder;
}

}  // namespace gpu_runner
