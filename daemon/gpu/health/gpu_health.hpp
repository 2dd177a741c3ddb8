// Turns readings into each GPU's condition: quarantines the sick, and settles hand-overs. It asks
// no driver and starts no program.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "config/settings.hpp"
#include "daemon/gpu/gpu_locks.hpp"
#include "daemon/gpu/health/gpu_state.hpp"
#include "daemon/gpu/health/records.hpp"
#include "daemon/loop/log.hpp"

namespace gpu_runner::health {

// `pci` is also the format's first argument.
template <typename... Args>
void log_gpu(LogLevel level, fmt::format_string<const std::string&, Args...> format,
             const std::string& pci, Args&&... args) {
  const std::string message = fmt::format(format, pci, std::forward<Args>(args)...);
  write_log(level, message, {{"GPU_RUNNER_GPU", pci}});
}

struct Condition {
  enum class Kind {
    fit,
    held,         // something that is not a job uses it
    clearing,     // the last job has not left it clean yet
    draining,     // it is kept free for a reset
    unreachable,  // its driver does not answer, cannot run work, or does not let a process die
    quarantined,
  };

  Kind kind = Kind::fit;
  // For a fit GPU, a notice or nothing.
  std::string detail;
};

[[nodiscard]] std::string_view to_string(Condition::Kind kind);

struct CardState {
  // Positions in Machine::gpus.
  std::vector<std::size_t> gpus;
  std::optional<Quarantine> quarantine;
  // The quarantine could not be written, so its record's absence is no release.
  bool unstored = false;
  std::string driver_error;
  // Set while that error is of a kind that usually ends within seconds.
  std::optional<std::chrono::steady_clock::time_point> passing_since;
  // Why the built-in probe could not try it. It stands in for a driver error that readings miss.
  std::string runtime_error;
  bool persistence_off = false;
  std::string notice;
  std::optional<std::int64_t> uncorrected_errors;
  // When it last had a contained memory error, if a rise of that count may still be due to it.
  std::optional<std::chrono::steady_clock::time_point> contained_at;
  // What the last reading held against it, or nothing.
  std::string sickness;
  bool draining = false;
};

class GpuHealth {
 public:
  // Told of "quarantined", "released", "unreachable" and "reachable".
  using Observer =
      std::function<void(std::string_view event, const Card& card, const std::string& reason)>;

  GpuHealth(const Machine& machine, const HealthSettings& settings, const fs::path& state_folder,
            Observer observer);

  void take(std::size_t card, CardReading reading);
  void quarantine(std::size_t card, const std::string& reason, Remedy remedy);
  [[nodiscard]] Result<> release(std::size_t card, const std::string& reason);
  // Takes the memory that the GPU uses now for its idle level.
  [[nodiscard]] Result<> accept_as_idle(std::size_t gpu);
  void set_stuck(std::size_t gpu, bool stuck);
  // Learns what other processes have quarantined and released.
  void reload();

  [[nodiscard]] Condition condition(std::size_t gpu) const;
  // Such as "GPU 0000:4e:00.0 is quarantined: ...".
  [[nodiscard]] std::string describe_condition(std::size_t gpu) const;
  [[nodiscard]] std::size_t position_of(const Gpu& gpu) const;

  const Machine& machine;
  const std::vector<Card> cards;
  const Records records;
  const GpuLocks locks;
  // In the order of `cards` and of Machine::gpus.
  std::vector<CardState> card_states;
  std::vector<GpuState> gpu_states;

 private:
  void take_driver_error(std::size_t card, const std::string& error);
  void take_fault(std::size_t card, const Fault& fault);
  void record_fault(std::size_t gpu, const Fault& fault);
  void compare_with_idle_level(std::size_t gpu);
  void settle(std::size_t gpu);
  void forget_cleanup(std::size_t gpu);

  const HealthSettings& settings_;
  Observer observer_;
};

}  // namespace gpu_runner::health
