// Making, watching and removing one container.
#pragma once

#include "agent/common/engine/client.hpp"
#include "agent/log/job_log.hpp"
#include "agent/worker/container/api/request.hpp"

namespace gpu_runner::container {

// Gives its id, and logs what was changed about the request, such as its GPUs.
[[nodiscard]] Result<std::string> create_container(const Client& client, const Request& request,
                                                   StepLog& log);
[[nodiscard]] Result<> start_container(const Client& client, const std::string& id);
[[nodiscard]] Result<Value> inspect_container(const Client& client, const std::string& id);
// What it has printed, as plain lines: none of it is a workflow command.
[[nodiscard]] Result<> log_output(const Client& client, const std::string& id, StepLog& log);

}  // namespace gpu_runner::container
