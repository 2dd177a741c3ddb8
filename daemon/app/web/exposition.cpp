#include "daemon/app/web/exposition.hpp"

#include <fmt/core.h>

#include "support/text.hpp"

namespace gpu_runner::web {
namespace {

// The format can escape no control character but the line feed.
std::string escaped(std::string_view value) {
  std::string text;
  for (const char c : repair_utf8(value)) {
    if (c == '\\' || c == '"' || c == '\n') {
      text += '\\';
      text += c == '\n' ? 'n' : c;
    } else {
      text += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return text;
}

}  // namespace

void Exposition::start(std::string_view name, std::string_view type, std::string_view help) {
  name_ = fmt::format("gpu_runner_{}", name);
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
}

void Exposition::add(double value, const Labels& labels, std::string_view suffix) {
  std::vector<std::string> pairs;
  for (const auto& [name, text] : labels) {
    pairs.push_back(fmt::format("{}=\"{}\"", name, escaped(text)));
  }
  const std::string braced = pairs.empty() ? "" : "{" + join(pairs, ",") + "}";
  text_ += fmt::format("{}{}{} {}\n", name_, suffix, braced, value);
}

}  // namespace gpu_runner::web
