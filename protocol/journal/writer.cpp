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

}  // namespace gpu_runner
