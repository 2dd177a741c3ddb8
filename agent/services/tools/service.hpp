// The process that copies tools between one job and the store. It runs as the store's user, so the
// job can change no stored tool, and root reads nothing that the job wrote.
#pragma once

#include "agent/contract/paths.hpp"
#include "agent/supervisor/helpers/side_service.hpp"

namespace gpu_runner::tools {

// Why the tools came in part or not at all, or why a tool is not kept, is the error of each call.
// For one thread at a time.
class ToolClient {
 public:
  ToolClient(Fd channel, bool has_tools) : channel_(std::move(channel)), has_tools_(has_tools) {}

  [[nodiscard]] int descriptor() const { return channel_.get(); }
  // Whether there were tools for the job when it started.
  [[nodiscard]] bool has_tools() const { return has_tools_; }

  [[nodiscard]] Result<> fetch_all(const fs::path& tool_cache) const;

  // `level` is the job's store_level() or its trust_level(). The copy counts only if `check` passes
  // once it is made. Of several jobs that keep one tool, all succeed and the first one's stays.
  [[nodiscard]] Result<> keep(const fs::path& tool_cache, const std::string& tool,
                              const std::string& level,
                              const std::function<Result<>()>& check) const;

 private:
  [[nodiscard]] Result<> await_answer() const;

  Fd channel_;
  bool has_tools_;
};

// Adds the service to `services`. The client is for the worker; the keeper must hold it too, or the
// worker's end would start the service.
[[nodiscard]] Result<ToolClient> offer(const HostSpec& spec, const JobPaths& paths,
                                       std::vector<SideService>& services);

}  // namespace gpu_runner::tools
