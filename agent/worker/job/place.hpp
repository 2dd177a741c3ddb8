// Where a step's programs run. The step loop and the actions know only this interface.
#pragma once

#include <functional>

#include "agent/log/annotations.hpp"
#include "agent/worker/job/facts.hpp"
#include "agent/worker/job/interactive.hpp"
#include "support/process.hpp"

namespace gpu_runner {

using OutputSink = std::function<void(std::string_view bytes)>;

class Place {
 public:
  virtual ~Place() = default;

  // The lowest layer of a step's environment, with the PATH on which shells are found.
  [[nodiscard]] virtual const Environment& environment() const = 0;
  [[nodiscard]] std::string search_path() const;
  // Whether a step that names no shell gets bash where there is one, rather than sh.
  [[nodiscard]] virtual bool prefers_bash() const { return true; }
  [[nodiscard]] virtual bool uses_musl() const { return false; }
  // How to understand the paths that its programs name. Commands come in the job's own.
  [[nodiscard]] virtual StepPaths paths() const = 0;

  [[nodiscard]] virtual Result<fs::path> find(std::string_view program,
                                              std::string_view search_path) = 0;
  // Makes a program of the node that knows --version runnable here, and gives its path.
  [[nodiscard]] virtual Result<fs::path> adopt(const fs::path& program) { return program; }

  // Gives the exit status. Standard output and error reach `output` as one stream. Once
  // `should_stop` says so, every process of the command is stopped. Several may run at once.
  [[nodiscard]] virtual Result<int> run(const Command& command, const OutputSink& output,
                                        const StopCheck& should_stop) = 0;

  // For debug shells. The program has a terminal if there is a window.
  [[nodiscard]] virtual Result<std::unique_ptr<Interactive>> start_interactive(
      const Command& command, std::optional<Window> window) = 0;
  // Kills the processes with `mark` in their environment, and all in their sessions.
  virtual void kill_marked(const std::string& mark) = 0;
  // Where the sandbox finds its ports; empty if on the loopback.
  [[nodiscard]] virtual std::string address() const { return {}; }
};

// Runs programs as children of the worker, which is in the sandbox if there is one.
class LocalPlace final : public Place {
 public:
  explicit LocalPlace(const JobFacts& facts) : facts_(facts) {}

  const Environment& environment() const override { return facts_.host_environment(); }
  StepPaths paths() const override { return {facts_.paths().workspace()}; }
  Result<fs::path> find(std::string_view program, std::string_view search_path) override;
  Result<int> run(const Command& command, const OutputSink& output,
                  const StopCheck& should_stop) override;
  Result<std::unique_ptr<Interactive>> start_interactive(const Command& command,
                                                         std::optional<Window> window) override {
    return start_interactive_program(command, window);
  }
  void kill_marked(const std::string& mark) override { kill_marked_processes(mark); }

 private:
  const JobFacts& facts_;
};

// What LocalPlace::run() does, also for a program that is no step's.
[[nodiscard]] Result<int> run_locally(const Command& command, const OutputSink& output,
                                      const StopCheck& should_stop,
                                      std::chrono::milliseconds stop_grace);

}  // namespace gpu_runner
