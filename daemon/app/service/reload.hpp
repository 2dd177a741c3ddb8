// What comes before and after the exec of a reload: checking the settings, and telling the
// outcome.
#pragma once

#include "daemon/app/service/handover.hpp"

namespace gpu_runner::service {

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
