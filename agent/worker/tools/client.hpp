// The worker's line to the tool service.
#pragma once

#include <functional>
#include <string>

#include "support/files.hpp"

namespace gpu_runner::tools {

// Why the tools came in part or not at all, or why a tool is not kept, is the error of each call.
// For one thread at a time.
class ToolClient {
 public:
  ToolClient(Fd channel, bool has_tools) : channel_(std::move(channel)), has_tools_(has_tools) {}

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

}  // namespace gpu_runner::tools
