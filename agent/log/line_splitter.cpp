#include "agent/log/line_splitter.hpp"

#include <algorithm>
#include <bit>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view replacement_character = "\xef\xbf\xbd";
constexpr std::string_view nul("\0", 1);
constexpr std::size_t slice_size = longest_whole_line / 16;

bool needs_repair(std::string_view bytes) {
  return bytes.find('\0') != std::string_view::npos || !is_valid_utf8(bytes);
}

// How many bytes at the end start a character without completing it.
std::size_t unfinished_size(std::string_view bytes) {
  for (std::size_t size = 1; size <= 3 && size <= bytes.size(); ++size) {
    const auto byte = static_cast<unsigned char>(bytes[bytes.size() - size]);
    const auto announced = static_cast<std::size_t>(std::countl_one(byte));
    if (announced != 1) return announced > size ? size : 0;
  }
  return 0;
}

}  // namespace

void LineSplitter::feed(std::string_view bytes) {
  // Each kind of line end is sought again only once it is passed, which keeps this linear.
  std::size_t next_line_feed = bytes.find('\n');
  std::size_t next_return = bytes.find('\r');
  for (std::size_t start = 0; start < bytes.size();) {
    if (next_line_feed < start) next_line_feed = bytes.find('\n', start);
    if (next_return < start) next_return = bytes.find('\r', start);
    const std::size_t end = std::min(next_line_feed, next_return);
    const bool completes_crlf = after_carriage_return_ && next_line_feed == start;
    after_carriage_return_ = next_return < next_line_feed;
    if (end == std::string_view::npos) {
      extend_line(bytes.substr(start));
      return;
    }
    if (!completes_crlf) end_line(bytes.substr(start, end - start));
    start = end + 1;
  }
}

void LineSplitter::finish() {
  const bool only_mark = at_start_ && line_ == byte_order_mark && partial_.empty();
  if (fed_ > 0 && !only_mark) end_line({});
}

void LineSplitter::end_line(std::string_view bytes) {
  if (fed_ == 0 && bytes.size() <= longest_whole_line && !needs_repair(bytes)) {
    deliver(bytes, LineKind::whole);
    return;
  }
  extend_line(bytes);
  append_repaired(std::exchange(partial_, {}));
  deliver(line_, fed_ > longest_whole_line ? LineKind::piece : LineKind::whole);
  line_.clear();
  fed_ = 0;
}

void LineSplitter::extend_line(std::string_view bytes) {
  for (std::size_t start = 0; start < bytes.size(); start += slice_size) {
    const std::string_view slice = bytes.substr(start, slice_size);
    fed_ += slice.size();
    partial_ += slice;
    const std::size_t complete = partial_.size() - unfinished_size(partial_);
    append_repaired(std::string_view(partial_).substr(0, complete));
    partial_.erase(0, complete);
    deliver_pieces();
  }
}

void LineSplitter::append_repaired(std::string_view bytes) {
  if (needs_repair(bytes)) {
    line_ += replace_all(repair_utf8(bytes), nul, replacement_character);
  } else {
    line_ += bytes;
  }
}

void LineSplitter::deliver_pieces() {
  if (fed_ <= longest_whole_line || line_.size() <= longest_whole_line) return;
  const auto cut = masker_.safe_cut(line_);
  if (!cut) return;
  deliver(std::string_view(line_).substr(0, cut->piece_end), LineKind::piece);
  line_.erase(0, cut->rest_start);
}

void LineSplitter::deliver(std::string_view text, LineKind kind) {
  if (std::exchange(at_start_, false)) text = without_bom(text);
  sink_(text, kind);
}

}  // namespace gpu_runner
