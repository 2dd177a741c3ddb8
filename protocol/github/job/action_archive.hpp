// Resolves an action at GitHub and downloads its archive. Both block, and try several times.
#pragma once

#include "protocol/job/job.hpp"
#include "support/files.hpp"

namespace gpu_runner {

struct ActionArchive {
  // Hexadecimal digits only.
  std::string commit;
  std::string url;
  // The value of the download's Authorization header.
  std::string authorization;
};

// GitHub answers only for an action that the job may use.
[[nodiscard]] Result<ActionArchive> resolve_action(const ActionResolver& resolver,
                                                   const ActionReference& action,
                                                   std::string_view ca_pem);

// Creates or overwrites `file`.
[[nodiscard]] Result<> download_action_archive(const ActionResolver& resolver,
                                               const ActionArchive& archive,
                                               std::string_view ca_pem, const fs::path& file);

}  // namespace gpu_runner
