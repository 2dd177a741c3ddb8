// The journal on disk: a version line, then one record a line.
//
//   MICROSECONDS STEP L text of a log line
//   MICROSECONDS STEP E {"type": ...}
#pragma once

#include "protocol/journal/journal.hpp"

namespace gpu_runner {

constexpr std::string_view journal_magic = "gpu-runner journal ";
constexpr int journal_version = 1;
constexpr std::size_t longest_record = 16 * mib;

// For every event but LogLine.
[[nodiscard]] std::string encode_event(const JournalEvent& event);

// Nothing for a damaged record, or an event that this version does not know.
[[nodiscard]] std::optional<JournalRecord> decode_record(std::string_view line);

}  // namespace gpu_runner
