// Finds the actions that a job uses, and downloads each repository once for the job.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "agent/common/mirrors/request.hpp"
#include "agent/worker/job/facts.hpp"
#include "protocol/workflow/action_manifest.hpp"

namespace gpu_runner {

struct Action {
  // With "$/path" resolved.
  ActionReference reference;
  fs::path folder;
  ActionManifest manifest;
  // actions/checkout, which is built in and has neither folder nor manifest.
  bool is_native_checkout = false;

  [[nodiscard]] bool is_remote() const { return reference.kind == ActionReference::Kind::remote; }
};

// How a step follows a download.
struct Fetching {
  Progress progress;
  StopCheck should_stop;
};

// For any number of threads.
class ActionLibrary {
 public:
  ActionLibrary(const JobFacts& facts, Store& store) : facts_(facts), store_(store) {}

  // `around` is the remote action whose step this is, or null.
  [[nodiscard]] Result<std::shared_ptr<const Action>> load(const ActionReference& reference,
                                                           const Action* around,
                                                           const Fetching& fetching);
  // Like load(), but never the built-in stand-in for an action.
  [[nodiscard]] Result<std::shared_ptr<const Action>> load_original(
      const ActionReference& reference, const Fetching& fetching);

 private:
  [[nodiscard]] ActionReference own_repository(const Action* around) const;
  [[nodiscard]] Result<fs::path> repository_folder(const ActionReference& reference,
                                                   const Fetching& fetching);
  [[nodiscard]] Result<> download(const ActionReference& reference, const fs::path& folder,
                                  const Fetching& fetching);
  [[nodiscard]] Result<> copy_local_commit(const fs::path& folder, const Fetching& fetching);
  [[nodiscard]] std::string server_of(const ActionReference& reference) const;

  const JobFacts& facts_;
  Store& store_;
  std::mutex mutex_;
  // The job's own writable copies, by server, repository and ref.
  std::map<std::string, fs::path> folders_;
};

// mxschmitt/action-tmate, which is built in.
[[nodiscard]] bool is_tmate(const ActionReference& reference);

}  // namespace gpu_runner
