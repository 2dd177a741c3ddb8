#include "daemon/app/web/log_piece.hpp"

#include "daemon/node/closing/closing.hpp"
#include "protocol/journal/journal.hpp"
#include "support/text.hpp"

namespace gpu_runner::web {

Result<Value> read_log_piece(const JobFolder& folder, std::optional<std::int64_t> offset) {
  constexpr std::uint64_t piece = 512 * kib;
  // Read first: a job that has its result has all of its log.
  const Value result = closing::read_ending(folder)["result"];
  std::error_code missing;
  const std::uint64_t size = fs::file_size(folder.journal(), missing);
  if (missing) return fail("The log of job {} is not kept.", folder.id());
  TRY_ASSIGN(JournalReader reader, JournalReader::open(folder.journal()));
  if (offset) reader.seek(static_cast<std::uint64_t>(*offset));
  const bool skipped = reader.offset() + piece < size;
  if (skipped) {
    reader.seek(size - piece);
    // This may be the rest of a line, made to look like a record.
    std::ignore = reader.next();
  }
  Array lines;
  while (reader.offset() < size) {
    const auto record = reader.next();
    if (!record) break;
    if (const auto* line = std::get_if<LogLine>(&record->event)) {
      lines.emplace_back(Object{{"step", record->step}, {"text", line->text}});
    } else if (const auto* step = std::get_if<StepStarted>(&record->event)) {
      lines.emplace_back(Object{{"step", record->step}, {"heading", utf8_prefix(step->name, kib)}});
    }
  }
  return Object{{"lines", std::move(lines)},
                {"offset", reader.offset()},
                {"skipped", skipped},
                {"result", result}};
}

}  // namespace gpu_runner::web
