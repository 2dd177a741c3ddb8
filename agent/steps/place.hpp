// Where a step's programs run. The step loop and the actions know only this interface.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "support/process.hpp"

namespace gpu_runner {

using OutputSink = std::function<void(std::string_view bytes)>;

class Place {
 public:
  virtual ~Place() = default;

  [[nodiscard]] virtual std::optional<fs::path> find(std::string_view program,
                                                     std::string_view search_path) = 0;

  // Gives the exit status. Standard output and error reach `output` as one stream. Once
  // `should_stop` says so, every process of the command is stopped. Several may run at once.
  [[nodiscard]] virtual Result<int> run(const Command& command, const OutputSink& output,
                                        const StopCheck& should_stop) = 0;
};

// Runs programs as children of the worker, which is in the sandbox if there is one.
class LocalPlace final : public Place {
 public:
  explicit LocalPlace(std::chrono::milliseconds stop_grace) : stop_grace_(stop_grace) {}

  std::optional<fs::path> find(std::string_view program, std::string_view search_path) override;
  Result<int> run(const Command& command, const OutputSink& output,
                  const StopCheck& should_stop) override;

 private:
  std::chrono::milliseconds stop_grace_;
};

}  // namespace gpu_runner
