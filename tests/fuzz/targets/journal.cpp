// The input is a journal after its version line. It also serves as a log line.
#include "protocol/journal/journal.hpp"

#include "protocol/journal/format.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

using Records = std::vector<std::string>;

std::string shown(const JournalRecord& record) {
  const auto* line = std::get_if<LogLine>(&record.event);
  return fmt::format(
      "{} {} {}", record.time.time_since_epoch().count(), record.step,
      line != nullptr ? fmt::format("L {}", line->text) : "E " + encode_event(record.event));
}

void read_on(JournalReader& reader, Records& records) {
  while (const auto record = reader.next()) {
    records.push_back(shown(*record));
  }
}

// As a reporter follows a running job.
Records read_while_growing(const fs::path& file, std::string_view content) {
  const JournalWriter writer = must(JournalWriter::create(file));
  JournalReader reader = must(JournalReader::open(file));
  Records records;
  const std::size_t size = content.size() / 4 + 1;
  for (std::size_t at = 0; at < content.size(); at += size) {
    must(write_all(writer.fd(), content.substr(at, size)));
    read_on(reader, records);
    if (content[at] % 2 == 0) reader.seek(reader.offset());
  }
  return records;
}

void check_reader(const fs::path& file, std::string_view content) {
  const Records followed = read_while_growing(file, content);
  JournalReader reader = must(JournalReader::open(file));
  Records records;
  read_on(reader, records);
  require(records == followed, "it does not matter when the bytes arrive");
  const auto last = reader.find_last();
  require_equal(last ? shown(*last) : "", records.empty() ? "" : records.back(), "it is the last");
  for (const std::string& record : records) {
    const auto again = decode_record(record);
    require_equal(again ? shown(*again) : "", record, "a record reads as it was written");
  }
}

void check_writer(const fs::path& file, std::string_view text) {
  JournalWriter writer = must(JournalWriter::create(file));
  writer.write(7, LogLine{text});
  must(writer.flush());
  JournalReader reader = must(JournalReader::open(file));
  std::string read;
  while (const auto record = reader.next()) {
    const auto* line = std::get_if<LogLine>(&record->event);
    require(line != nullptr && record->step == 7, "a log line cannot forge a record");
    read += line->text;
  }
  require_equal(read, replace_all(replace_all(repair_utf8(text), "\r", ""), "\n", ""),
                "only line breaks are lost");
}

void run(std::string_view input) {
  static const TempFolder folder = must(TempFolder::make());
  check_reader(folder.path() / "read", input);
  check_writer(folder.path() / "written", input);
}

const Target target("journal", run);

}  // namespace
}  // namespace gpu_runner::fuzz
