// A job's log for the page, in pieces of bounded size.
#pragma once

#include <cstdint>
#include <optional>

#include "daemon/state/job_folder.hpp"
#include "protocol/value/value.hpp"

namespace gpu_runner::web {

// {lines: [{step, text} or {step, heading}], offset, skipped, result}. The next piece starts at
// `offset`. A reader that is far behind, or has no offset yet, skips to near the end. Blocks.
[[nodiscard]] Result<Value> read_log_piece(const JobFolder& folder,
                                           std::optional<std::int64_t> offset);

}  // namespace gpu_runner::web
