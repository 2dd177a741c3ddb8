// Turns the bytes that a step writes into lines of valid UTF-8, in bounded memory.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "agent/log/secret_masker.hpp"

namespace gpu_runner {

constexpr std::size_t longest_whole_line = std::size_t{1024} * 1024;

// A line over longest_whole_line arrives as several pieces, none of which is a command.
enum class LineKind { whole, piece };

// LF, CRLF and a lone CR each end a line. A leading BOM is dropped; NUL and invalid bytes become
// U+FFFD. DebugLines are not masked: the masker only says where a long one may be cut.
class LineSplitter {
 public:
  // The text is valid during the call, which may add secrets to the masker.
  using Sink = std::function<void(std::string_view text, LineKind kind)>;

  LineSplitter(const SecretMasker& masker, Sink sink) : masker_(masker), sink_(std::move(sink)) {}

  void feed(std::string_view bytes);
  // Delivers a last line that has no end.
  void finish();

 private:
  void end_line(std::string_view bytes);
  void extend_line(std::string_view bytes);
  void append_repaired(std::string_view bytes);
  void deliver_pieces();
  void deliver(std::string_view text, LineKind kind);

  const SecretMasker& masker_;
  Sink sink_;
  // The unfinished line, repaired, and how many bytes of it were fed.
  std::string line_;
  std::size_t fed_ = 0;
  // The start of a character whose other bytes are still to come.
  std::string partial_;
  bool at_start_ = true;
  bool after_carriage_return_ = false;
};

}  // namespace gpu_runner
