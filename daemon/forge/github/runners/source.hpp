// GitHub as a source of jobs: through scale sets, lasting runners or one just-in-time runner.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "config/settings.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/forge/source.hpp"

namespace gpu_runner {

[[nodiscard]] Result<std::unique_ptr<Source>> open_github_source(const Executor& executor,
                                                                 JobQueue& queue,
                                                                 const Settings& settings,
                                                                 const fs::path& state_folder,
                                                                 Registration registration);

// It calls `on_done` after its one job, or is "refused" and does so if its runner is gone. An empty
// `pool` means the largest.
[[nodiscard]] Result<std::unique_ptr<Source>> open_jit_source(
    const Executor& executor, JobQueue& queue, const Settings& settings,
    const fs::path& state_folder, std::string_view config, const std::string& pool,
    const std::string& ca_pem, std::function<void()> on_done);

}  // namespace gpu_runner
