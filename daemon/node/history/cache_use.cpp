#include "daemon/node/history/cache_use.hpp"

#include <algorithm>
#include <map>

#include "support/text.hpp"

namespace gpu_runner::history {
namespace {

constexpr std::uint64_t start_bytes = 4 * mib;
constexpr std::uint64_t end_bytes = 64 * kib;

struct Use {
  std::int64_t hits = 0;
  std::int64_t misses = 0;
  std::int64_t passed_by = 0;
};
using Uses = std::map<std::string, Use>;

// A job can print any number.
std::int64_t count_of(const std::string& word) {
  return std::clamp<std::int64_t>(parse_integer(word).value_or(0), 0, 10'000'000);
}

void add_line(Uses& uses, std::string_view line) {
  if (line.starts_with("ccache: ") && line.ends_with(" misses")) {
    const auto words = split(line, ' ');
    if (words.size() == 5) uses["ccache"] = {count_of(words[1]), count_of(words[3])};
  }
  if (line.starts_with("ccache: ") && contains(line, " passed by: ")) {
    uses["ccache"].passed_by = count_of(split(line, ' ')[1]);
  }
  if (line.starts_with("Warm tree of ") && line.ends_with(" file(s) written")) {
    const auto words = split(line.substr(line.rfind(':') + 1), ' ');
    if (words.size() != 6) return;
    uses["checkout"].hits += count_of(words[1]);
    uses["checkout"].misses += count_of(words[3]);
  }
  if (line.starts_with("Cache restored from key: ")) ++uses["actions"].hits;
  if (line.starts_with("Cache not found for input keys: ")) ++uses["actions"].misses;
}

void read_up_to(JournalReader& reader, std::uint64_t end, Uses& uses) {
  while (reader.offset() < end) {
    const auto record = reader.next();
    if (!record) return;
    if (const auto* line = std::get_if<LogLine>(&record->event)) add_line(uses, line->text);
  }
}

}  // namespace

Object count_cache_use(const fs::path& journal) {
  std::error_code missing;
  const std::uint64_t size = fs::file_size(journal, missing);
  auto reader = JournalReader::open(journal);
  if (missing || !reader) return {};
  Uses uses;
  read_up_to(*reader, start_bytes, uses);
  if (reader->offset() + end_bytes < size) reader->seek(size - end_bytes);
  read_up_to(*reader, size, uses);
  Object counted;
  for (const auto& [name, use] : uses) {
    Object counts{{"hits", use.hits}, {"misses", use.misses}};
    if (use.passed_by > 0) counts.set("passed_by", use.passed_by);
    counted.set(name, std::move(counts));
  }
  return counted;
}

}  // namespace gpu_runner::history
