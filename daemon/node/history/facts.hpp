// What the history and the page say of a job before its end, kept in its folder as facts.json.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"
#include "daemon/state/job_folder.hpp"
#include "protocol/job/job.hpp"
#include "support/time.hpp"

namespace gpu_runner::history {

struct Facts {
  std::string name;
  // "owner/name".
  std::string repository;
  std::string workflow;
  std::string pool;
  Timestamp accepted;
  std::optional<Timestamp> started;
  // PCI addresses, and the ids that tell the partitions of a card apart.
  std::vector<std::string> gpus;
  std::vector<std::string> gpu_ids;
};

// No job fails for the sake of its history, so these two only warn.
void note_accepted(const JobFolder& folder, const Job& job, const std::string& pool);
void note_started(const JobFolder& folder, const std::vector<Gpu>& gpus);

// Nothing for a job of a release that kept none.
[[nodiscard]] std::optional<Facts> read_facts(const JobFolder& folder);

// With the field names of `history --json`.
[[nodiscard]] Object describe(const Facts& facts);

}  // namespace gpu_runner::history
