#include "protocol/journal/journal.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "protocol/journal/format.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t flush_size = 256 * kib;
// What a full disk does not take is held in memory. Beyond this, events alone are.
constexpr std::size_t most_held = 16 * mib;

void append_number(std::string& text, std::int64_t number) {
  const fmt::format_int digits(number);
  text.append(digits.data(), digits.size());
  text += ' ';
}

void append_record(std::string& text, Timestamp time, int step, std::string_view tag,
                   std::string_view content) {
  append_number(text, time.time_since_epoch().count());
  append_number(text, step);
  text.append(tag).append(content) += '\n';
}

}  // namespace

Result<JournalWriter> JournalWriter::create(const fs::path& path) {
  TRY_ASSIGN(Fd file, open_file(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND));
  JournalWriter writer(std::move(file));
  writer.buffer_ = fmt::format("{}{}\n", journal_magic, journal_version);
  TRY(writer.flush());
  return writer;
}

Result<JournalWriter> JournalWriter::append_to(const fs::path& path) {
  TRY_ASSIGN(Fd file, open_file(path, O_RDWR | O_APPEND));
  char last = '\n';
  const bool cut_short =
      ::pread(file.get(), &last, 1, ::lseek(file.get(), -1, SEEK_END)) == 1 && last != '\n';
  JournalWriter writer(std::move(file));
  if (cut_short) writer.buffer_ = "\n";
  return writer;
}

void JournalWriter::write(int step, const JournalEvent& event, Timestamp time) {
  const auto* line = std::get_if<LogLine>(&event);
  if (line == nullptr) {
    append_record(buffer_, time, step, "E ", encode_event(event));
  } else if (buffer_.size() >= most_held) {
    if (state_)
      write_line(step, "##[warning]The node's disk is full, so lines are missing here.", time);
    state_ = fail("lines are missing");
  } else if (is_valid_utf8(line->text)) {
    write_line(step, line->text, time);
  } else {
    write_line(step, repair_utf8(line->text), time);
  }
  if (buffer_.size() >= flush_size) flush();
}

void JournalWriter::write_line(int step, std::string_view text, Timestamp time) {
  do {
    const auto window = utf8_prefix(text, longest_log_line);
    const auto piece = window.substr(0, std::min(window.find('\n'), window.find('\r')));
    append_record(buffer_, time, step, "L ", piece);
    text.remove_prefix(piece.size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  } while (!text.empty());
}

Result<> JournalWriter::flush() {
  while (!buffer_.empty()) {
    const ssize_t written = ::write(file_.get(), buffer_.data(), buffer_.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return fail_errno("cannot write the job's journal");
    buffer_.erase(0, static_cast<std::size_t>(written));
  }
  state_ = {};
  return {};
}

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

void JournalReader::seek_past(std::uint64_t offset) {
  seek(offset);
  // This is the version line or the rest of a record, which a log line could fake.
  std::ignore = next_line();
}

std::optional<JournalRecord> JournalReader::find_last() {
  const auto size =
      static_cast<std::uint64_t>(std::max<off_t>(::lseek(file_.get(), 0, SEEK_END), 0));
  for (const std::uint64_t window : {4 * kib, 256 * kib, longest_record + 2}) {
    seek_past(size - std::min(size, window));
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
