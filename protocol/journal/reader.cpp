#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "protocol/journal/format.hpp"
#include "support/text.hpp"

namespace gpu_runner {

Result<JournalReader> JournalReader::open(const fs::path& path) {
  TRY_ASSIGN(Fd file, open_file(path, O_RDONLY));
  JournalReader reader(std::move(file));
  const auto first = reader.next_line().value_or("");
  const auto version = first.starts_with(journal_magic)
                           ? parse_integer(first.substr(journal_magic.size()))
                           : std::nullopt;
  if (!version) return fail("{} is not a journal", path.string());
  if (*version > journal_version) {
    return fail("{} has format {}, and this gpu-runner reads up to {}; use a newer gpu-runner",
                path.string(), *version, journal_version);
  }
  return reader;
}

std::optional<JournalRecord> JournalReader::next() {
  while (const auto line = next_line()) {
    if (auto record = decode_record(*line)) return record;
  }
  return std::nullopt;
}

void JournalReader::seek(std::uint64_t offset) {
  buffer_.clear();
  buffer_offset_ = offset;
  used_ = 0;
  in_oversized_record_ = false;
}

std::optional<JournalRecord> JournalReader::find_last() {
  const auto size =
      static_cast<std::uint64_t>(std::max<off_t>(::lseek(file_.get(), 0, SEEK_END), 0));
  for (const std::uint64_t window : {4 * kib, 256 * kib, longest_record + 2}) {
    seek(size - std::min(size, window));
    // This is the version line or the rest of a record, which a log line could fake.
    std::ignore = next_line();
    std::optional<std::uint64_t> before_last;
    for (std::uint64_t before = offset(); next(); before = offset()) {
      before_last = before;
    }
    if (!before_last) continue;
    // It is read again, because looking beyond it has overwritten a log line's text.
    seek(*before_last);
    return next();
  }
  return std::nullopt;
}

std::optional<std::string_view> JournalReader::next_line() {
  std::size_t searched = 0;
  for (;;) {
    const auto rest = std::string_view(buffer_).substr(used_);
    const auto end = rest.find('\n', searched);
    if (end != std::string_view::npos) {
      used_ += end + 1;
      searched = 0;
      if (!std::exchange(in_oversized_record_, false)) return rest.substr(0, end);
      continue;
    }
    searched = rest.size();
    if (rest.size() > longest_record) {
      in_oversized_record_ = true;
      used_ = buffer_.size();
      searched = 0;
    }
    if (!read_more()) return std::nullopt;
  }
}

bool JournalReader::read_more() {
  constexpr std::size_t block = 64 * kib;
  buffer_.erase(0, used_);
  buffer_offset_ += std::exchange(used_, 0);
  const std::size_t kept = buffer_.size();
  buffer_.resize(kept + block);
  const ssize_t count =
      ::pread(file_.get(), &buffer_[kept], block, static_cast<off_t>(buffer_offset_ + kept));
  buffer_.resize(kept + static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  return count > 0;
}

}  // namespace gpu_runner
