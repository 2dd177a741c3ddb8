#include "agent/store/service.hpp"

#include <poll.h>
#include <sched.h>

#include <array>

#include "agent/sandbox/fork.hpp"
#include "agent/sandbox/mounts.hpp"
#include "agent/sandbox/paths.hpp"
#include "agent/store/client.hpp"
#include "agent/store/entry.hpp"
#include "agent/store/fill.hpp"
#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"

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

  Result<> run(const Fd& job) {
    if (!is_local() && !request_.url.starts_with("https://") &&
        !request_.url.starts_with("http://")) {
      return fail("only http and https addresses can be fetched");
    }
    TRY_ASSIGN(const pid_t filler, fork_to([this] { return fill_and_answer(); }));
    TRY(wait_for(filler));
    TRY_ASSIGN(const fs::path folder, show_to(job));
    send(answer_, "folder", folder.string());
    return {};
  }

  static void send(const Fd& answer, const std::string& key, const Value& value) {
    std::ignore = write_all(answer.get(), to_json(Object{{key, value}}) + "\n");
  }

 private:
  // The repository of `run`, which only the user who started it may be able to read.
  [[nodiscard]] bool is_local() const {
    return request_.kind == StoreRequest::Kind::mirror && !request_.url.empty() &&
           request_.url == spec_.job.origin.local_repository;
  }

  int fill_and_answer() {
    const auto details = fill();
    if (details) {
      send(answer_, "details", *details);
    } else {
      send(answer_, "error", details.error().message);
    }
    return details ? EXIT_SUCCESS : EXIT_FAILURE;
  }

  Result<Value> fill() {
    const bool as_store_user = spec_.sandbox.enabled && !is_local();
    const User owner = store_user(as_store_user ? spec_.sandbox : SandboxSpec());
    TRY(provide_folder(entry_.folder, owner, 0755));
    TRY_ASSIGN(const Fd lock, lock_file(entry_.lock));
    fs::path folder = entry_.folder;
    if (as_store_user) {
      TRY_ASSIGN(folder, bring_entry_within_reach());
      TRY(become(owner));
    }
    const auto progress = [this](std::string_view line) { send(answer_, "progress", line); };
    return fill_entry(
        {request_, folder, spec_.job.origin.ca_pem, progress, spec_.job.origin.action_resolver});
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

  [[nodiscard]] Result<> wait_for(pid_t filler) const {
    const Fd process = open_process(filler);
    std::array<pollfd, 2> waits{{{process.get(), POLLIN}, {answer_.get(), POLLRDHUP}}};
    ::poll(waits.data(), waits.size(), -1);
    if (waits[0].revents == 0) return fail("the request was withdrawn");
    const int status = wait_for_child(filler);
    if (status == EXIT_SUCCESS) return {};
    return fail("the download ended with exit status {}", status);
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

Result<> answer(const ReceivedRequest& received, const AgentSpec& spec, const Fd& job) {
  TRY_ASSIGN(StoreRequest request, decode_store_request(received.text));
  return Errand(spec, std::move(request), received.answer).run(job);
}

}  // namespace

bool serve_store_request(const Fd& channel, const AgentSpec& spec, const Fd& job) {
  const auto received = receive_store_request(channel);
  if (!received) return false;
  const auto child = fork_to([&] {
    close_all_but({received->answer.get(), job.get()});
    adopt_orphans();
    const auto answered = answer(*received, spec, job);
    if (!answered) Errand::send(received->answer, "error", answered.error().message);
    kill_descendants();
    return EXIT_SUCCESS;
  });
  if (!child) Errand::send(received->answer, "error", child.error().message);
  return true;
}

fs::path entry_in_job(const AgentSpec& spec, StoreRequest::Kind kind, std::string_view url) {
  const fs::path folder = entry_paths(spec.state_folder, kind, entry_key(spec, kind, url)).folder;
  return spec.sandbox.enabled ? fs::path(sandbox_provided) / to_string(kind) / folder.filename()
                              : folder;
}

}  // namespace gpu_runner
