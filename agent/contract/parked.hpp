// Parked jobs in the state folder: parked/ID/ has the workspace as a tar file, and a record.
#pragma once

#include "agent/contract/spec.hpp"
#include "support/time.hpp"

namespace gpu_runner::debug {

struct ParkedJob {
  std::string pool;
  Timestamp until;
  // Without steps, secrets or tokens.
  Job job;
};

[[nodiscard]] fs::path parking_folder(const fs::path& state_folder, const std::string& id);
[[nodiscard]] fs::path parked_files(const fs::path& folder);

// Writes what comes through the pipe into the folder's tar file. It gives up when all parked jobs
// together reach their cap, or when the disk has no more room to spare.
[[nodiscard]] Result<> store_parked_files(const fs::path& folder, const HostSpec& spec, Fd pipe);

// The job's part of the record. It has no secret.
[[nodiscard]] Object describe_for_parking(const Job& job);

// `container` is the job's, evaluated.
[[nodiscard]] Result<> write_parked_job(const fs::path& folder, const HostSpec& spec,
                                        const Value& container);
[[nodiscard]] Result<ParkedJob> read_parked_job(const fs::path& folder);

// Removes those whose time is up. It blocks.
void remove_expired_parking(const fs::path& state_folder);

}  // namespace gpu_runner::debug
