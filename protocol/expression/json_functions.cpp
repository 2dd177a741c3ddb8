#include "protocol/expression/json_functions.hpp"

#include <algorithm>
#include <cctype>

#include "protocol/expression/functions.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

class IndentedWriter {
 public:
  Result<> write(const Value& value) {
    if (value.is_array()) return write_all('[', value.array(), ']');
    if (value.is_object()) return write_all('{', value.object(), '}');
    text_ += value.is_number() ? to_text(value) : to_json(value);
    return check_result_size("toJSON", text_.size());
  }

  std::string take() { return std::move(text_); }

 private:
  Result<> write(const Object::Entry& entry) {
    text_.append(to_json(entry.first)).append(": ");
    return write(entry.second);
  }

  Result<> write_all(char open, const auto& members, char close) {
    text_ += open;
    indent_ += 2;
    const char* separator = "\n";
    for (const auto& member : members) {
      text_.append(std::exchange(separator, ",\n")).append(indent_, ' ');
      TRY(write(member));
    }
    indent_ -= 2;
    if (!members.empty()) text_.append("\n").append(indent_, ' ');
    text_ += close;
    return check_result_size("toJSON", text_.size());
  }

  std::string text_;
  std::size_t indent_ = 0;
};

bool is_word_character(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_' || c == '$' || c >= 0x80;
}

// Rewrites what the official reader tolerates as standard JSON. Other mistakes stay mistakes.
class Standardizer {
 public:
  explicit Standardizer(std::string_view text) : rest_(text) {}

  std::string run() {
    for (skip_blanks(); !rest_.empty(); skip_blanks()) {
      if (rest_.front() == '"' || rest_.front() == '\'') {
        copy_string();
      } else if (is_word_character(rest_.front())) {
        copy_word();
      } else {
        copy_symbol();
      }
    }
    return std::move(json_);
  }

 private:
  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_blanks() {
    const std::size_t size_before = rest_.size();
    for (;;) {
      take(rest_.find_first_not_of(" \t\r\n"));
      if (rest_.starts_with("//")) {
        take(rest_.find('\n'));
        continue;
      }
      const auto end = rest_.starts_with("/*") ? rest_.find("*/", 2) : std::string_view::npos;
      if (end == std::string_view::npos) break;
      take(end + 2);
    }
    if (rest_.size() != size_before) json_ += ' ';
  }

  void copy_string() {
    const char quote = take(1).front();
    json_ += '"';
    while (!rest_.empty() && rest_.front() != quote) {
      const std::string_view unit = take(rest_.front() == '\\' ? 2 : 1);
      if (unit == "\\'") {
        json_ += '\'';
      } else if (unit == "\"" || static_cast<unsigned char>(unit.front()) < ' ') {
        json_ += fmt::format("\\u{:04x}", static_cast<int>(unit.front()));
      } else {
        json_ += unit;
      }
    }
    if (!take(1).empty()) json_ += '"';
  }

  void copy_word() {
    const auto* const end = std::ranges::find_if_not(rest_, is_word_character);
    const std::string_view word = take(end - rest_.begin());
    const auto next = rest_.find_first_not_of(" \t\r\n");
    const bool is_key = next != std::string_view::npos && rest_[next] == ':';
    json_ += is_key ? to_json(word) : std::string(word);
  }

  void copy_symbol() {
    const char symbol = take(1).front();
    if (symbol == ',') {
      skip_blanks();
      if (rest_.starts_with(']') || rest_.starts_with('}')) return;
    }
    json_ += symbol;
  }

  std::string_view rest_;
  std::string json_;
};

}  // namespace

Result<Value> expression_to_json(const Value& value) {
  IndentedWriter writer;
  TRY(writer.write(value));
  return writer.take();
}

Result<Value> expression_from_json(std::string_view text) {
  if (trim(text).empty()) return fail("Error parsing fromJson: empty input");
  TRY(check_result_size("fromJSON", text.size()));
  auto standard = parse_json(text);
  if (standard) return standard;
  auto tolerated = parse_json(Standardizer(text).run());
  if (tolerated) return tolerated;
  return fail("Error parsing fromJson: {}", standard.error().message);
}

}  // namespace gpu_runner
