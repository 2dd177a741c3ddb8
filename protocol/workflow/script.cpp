#include "protocol/workflow/script.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool is_assignment(const std::string& word) {
  const auto end =
      std::ranges::find_if(word, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
  return end != word.begin() && end != word.end() && *end == '=';
}

ShellCommand command_of(std::string operators, std::vector<std::string> words) {
  constexpr std::string_view leaders =
      "if then else elif do while until ! { time exec env export nohup xargs retry timeout";
  ShellCommand command{std::move(operators)};
  auto word = words.begin();
  for (; word != words.end(); ++word) {
    // The options and numbers of a leader.
    const bool is_argument = word != words.begin() && matches_any("-* [0-9]*", *word);
    if (matches_any("sudo /usr/bin/sudo $SUDO ${SUDO} $sudo", *word)) {
      command.has_sudo = true;
    } else if (is_assignment(*word)) {
      command.assignments.push_back(*word);
    } else if (is_argument || matches_any(leaders, *word)) {
      command.leaders.push_back(*word);
    } else {
      break;
    }
  }
  words.erase(words.begin(), word);
  command.words = std::move(words);
  return command;
}

class ScriptReader {
 public:
  explicit ScriptReader(std::string_view script) : rest_(script) {}

  std::vector<ShellCommand> read() && {
    while (!rest_.empty()) {
      if (!read_quoted()) read_plain();
    }
    end_command();
    return std::move(commands_);
  }

 private:
  // With the closing text.
  std::string_view take_through(std::string_view closing) {
    return take_bytes(rest_, std::min(rest_.find(closing), rest_.size()) + closing.size());
  }

  bool read_quoted() {
    if (rest_.starts_with("${")) {
      word_ += take_through(rest_.starts_with("${{") ? "}}" : "}");
    } else if (rest_.starts_with('\\')) {
      const std::string_view pair = take_bytes(rest_, 2);
      if (pair != "\\\n") word_ += pair.substr(1);
    } else if (rest_.starts_with('\'') || rest_.starts_with('"')) {
      const char quote = take_bytes(rest_, 1).front();
      while (!rest_.empty() && rest_.front() != quote) {
        word_ += take_bytes(rest_, quote == '"' && rest_.front() == '\\' ? 2 : 1);
      }
      take_bytes(rest_, 1);
    } else {
      return false;
    }
    return true;
  }

  void read_plain() {
    const char next = take_bytes(rest_, 1).front();
    if (next == '#' && word_.empty()) {
      take_bytes(rest_, rest_.find('\n'));
    } else if (next == ' ' || next == '\t' || next == '\r') {
      end_word();
    } else if (next == '<' || next == '>') {
      read_redirection(next);
    } else if (contains("\n;&|()`", {&next, 1})) {
      end_command();
      operators_ += next;
      if (next == '\n') skip_here_document();
    } else {
      word_ += next;
    }
  }

  void read_redirection(char sign) {
    // The number of a descriptor.
    if (matches_any("[0-9]", word_)) word_.clear();
    end_word();
    const auto more = take_bytes(rest_, rest_.find_first_not_of("<>&-"));
    const bool is_here = sign == '<' && (more == "<" || more == "<-");
    // In arithmetic it is a shift.
    awaits_delimiter_ = is_here && !matches_any("[0-9$]*", std::string(trim(rest_.substr(0, 2))));
    if (!is_here) words_.emplace_back(1, sign);
  }

  void skip_here_document() {
    while (!delimiter_.empty() && !rest_.empty()) {
      if (trim(take_line(rest_)) == delimiter_) delimiter_.clear();
    }
  }

  void end_word() {
    if (word_.empty()) return;
    std::string& target =
        std::exchange(awaits_delimiter_, false) ? delimiter_ : words_.emplace_back();
    target = std::exchange(word_, {});
  }

  void end_command() {
    end_word();
    if (words_.empty()) return;
    commands_.push_back(command_of(std::exchange(operators_, {}), std::exchange(words_, {})));
  }

  std::string_view rest_;
  std::string operators_;
  std::string word_;
  std::vector<std::string> words_;
  bool awaits_delimiter_ = false;
  std::string delimiter_;
  std::vector<ShellCommand> commands_;
};

}  // namespace

std::vector<ShellCommand> read_script(std::string_view script) {
  return ScriptReader(script).read();
}

bool matches_any(std::string_view patterns, const std::string& word) {
  while (!patterns.empty()) {
    const std::string pattern(take_bytes(patterns, patterns.find(' ')));
    if (::fnmatch(pattern.c_str(), word.c_str(), 0) == 0) return true;
    take_bytes(patterns, 1);
  }
  return false;
}

bool has_word(const std::vector<std::string>& words, std::string_view patterns) {
  return std::ranges::any_of(words,
                             [&](const std::string& word) { return matches_any(patterns, word); });
}

}  // namespace gpu_runner
