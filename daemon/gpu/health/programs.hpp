// The operator's probe and hook, and the vendors' reset tools. They run as the runner's own user.
#pragma once

#include <string_view>

#include "config/settings.hpp"
#include "daemon/gpu/card.hpp"
#include "daemon/loop/async.hpp"
#include "support/process.hpp"

namespace gpu_runner::health {

// As health.probe, it names the compute check of `selftest`.
constexpr std::string_view builtin_probe = "builtin";

// Whether the programs that the settings name can be run.
[[nodiscard]] Result<> check_programs(const HealthSettings& settings);

// Whether the built-in probe, if it is chosen, finds the vendors' libraries. Without them it would
// quarantine every card.
[[nodiscard]] Result<> check_builtin_probe(const HealthSettings& settings, const Machine& machine);

[[nodiscard]] Command probe_command(const HealthSettings& settings, const Gpu& gpu);
[[nodiscard]] Command reset_command(const Card& card);

// An exit status other than 0 is an error that ends with the program's last line. At `limit`, or
// when `give_up` says so, its process group is killed and not waited for.
Task<Result<>> run_to_success(Command command, std::chrono::milliseconds limit, StopCheck give_up);

// Whether the built-in probe has failed for a cause outside its card.
[[nodiscard]] bool blames_runtime(const Result<>& probed);

// Runs the hook, if there is one.
Task<> tell_operator(const HealthSettings& settings, std::string event, Card card,
                     std::string reason);

}  // namespace gpu_runner::health
