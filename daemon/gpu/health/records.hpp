// What is stored of the GPUs' health, in STATE/health. Every process on the state folder heeds it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/gpu/fault.hpp"
#include "support/files.hpp"

namespace gpu_runner::health {

struct Quarantine {
  std::string reason;
  // RFC 3339.
  std::string since;
  // Only `reset` lets the node end it by itself.
  Remedy remedy = Remedy::person;
};

class Records {
 public:
  explicit Records(const fs::path& state_folder) : folder_(state_folder / "health") {}

  // By Card::id. A record that cannot be read is a quarantine all the same.
  [[nodiscard]] std::map<std::string, Quarantine> quarantines() const;
  [[nodiscard]] Result<> quarantine(const std::string& card, const Quarantine& quarantine) const;
  [[nodiscard]] Result<> release(const std::string& card) const;

  // The memory in use before a job, by Gpu::id. It is kept from the job's start until the GPU has
  // come clean, so that the hand-over survives the process that began it, but not a reboot.
  [[nodiscard]] std::optional<std::int64_t> baseline(const std::string& gpu) const;
  [[nodiscard]] Result<> keep_baseline(const std::string& gpu, std::int64_t bytes) const;
  void forget_baseline(const std::string& gpu) const;

  // See GpuState::idle_level. It is kept until a reboot.
  [[nodiscard]] std::optional<std::int64_t> idle_level(const std::string& gpu) const;
  [[nodiscard]] Result<> keep_idle_level(const std::string& gpu, std::int64_t bytes) const;

  // What the running job has met on the GPU, for the verdict of a later daemon. The faults are
  // stored with the baseline, so the next job starts without any.
  [[nodiscard]] std::vector<Fault> faults(const std::string& gpu) const;
  [[nodiscard]] Result<> keep_faults(const std::string& gpu,
                                     const std::vector<Fault>& faults) const;

 private:
  fs::path folder_;
};

}  // namespace gpu_runner::health
