// Reloading: the daemon checks the new settings, executes itself anew, and tells the outcome.
#pragma once

#include <optional>
#include <string>

#include "config/load.hpp"
#include "protocol/async/task.hpp"

namespace gpu_runner::service {

// Reloading: the daemon executes itself anew, in the same process, and hands this to its successor.
struct ReloadState {
  // The daemon's lock and its control socket, so that neither is ever away.
  Fd lock;
  Fd listener;
  // Whoever waits for the outcome, if anyone does.
  Fd client;

  fs::path state_folder;
  fs::path machine;
  std::string ca_file;
  SettingsText settings;
  // To go back to if the daemon cannot start with `settings`.
  std::optional<SettingsText> fallback;
  // Why it has gone back; empty if it has not.
  std::string refusal;
};

// Never returns unless it fails. No destructor runs: to the jobs, this is the same as a crash.
[[nodiscard]] Failure execute_successor(const ReloadState& carried);

// Whether this process is such a successor.
[[nodiscard]] bool is_successor();
[[nodiscard]] Result<ReloadState> take_reload_state();

// The children of the daemon before are this one's. Call it before starting any other.
void reap_inherited_children(const Executor& executor);

// What comes before and after the exec of a reload: checking the settings, and telling the
// outcome.
// Reads the settings, the files that they name and the registrations anew. Mistakes that show only
// against the machine are left for the successor to find.
[[nodiscard]] Result<SettingsText> read_next_settings(const ReloadState& present,
                                                      const Settings& settings);

// Both tell the log and `client`, which may be closed.
void refuse_reload(const Fd& client, const Error& cause);
void confirm_reload(const Fd& client);

// Ends a daemon that could not start. After a reload it starts again with the settings before.
// No destructor runs, so that adopted jobs are left as they are.
[[noreturn]] void give_up(ReloadState& carried, const Error& cause);

}  // namespace gpu_runner::service
