#include "agent/worker/steps/home_paths.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {

HomePaths::Words HomePaths::of(const std::string& word) const {
  Words paths;
  for (const std::string& text : expand(word)) {
    const fs::path path =
        without_last_slashes((folders_.back() / text).lexically_normal().string());
    for (const char* home : {"/home/runner", "/github/home"}) {
      if (is_within(path, home)) paths.push_back(path.lexically_relative(home));
    }
  }
  return paths;
}

void HomePaths::enter(const ShellCommand& command) {
  for (const char sign : command.operators) {
    if (sign == '(') folders_.push_back(folders_.back());
    if (sign == ')' && folders_.size() > 1) folders_.pop_back();
  }
}

void HomePaths::follow(const ShellCommand& command) {
  std::ranges::for_each(command.assignments, [this](const std::string& each) { assign(each); });
  const Words& words = command.words;
  if (words.empty()) return;
  if (words[0] == "echo" && has_word(words, "*GITHUB_ENV*")) assign(words[1]);
  if (words[0] == "cd") {
    const Words places = expand(words.size() == 1 ? "~" : words[1]);
    folders_.back() = places.empty() ? "" : folders_.back() / places.front();
  }
  if (words[0] == "for" && words.size() > 3) {
    variables_[words[1]] = expand('{' + join({words.begin() + 3, words.end()}, ",") + ",}");
  }
}

void HomePaths::assign(const std::string& text) {
  const std::size_t equals = text.find('=');
  variables_[text.substr(0, equals)] = expand(text.substr(equals + 1));
}

HomePaths::Choice HomePaths::first_choice(const std::string& text) const {
  constexpr const char* name_letters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  const std::size_t start = text.find_first_of("${");
  const std::size_t brace = text.compare(start, 2, "${") == 0 ? start + 1 : start;
  const bool has_braces = text[brace] == '{';
  const std::size_t end =
      has_braces ? text.find('}', brace) : text.find_first_not_of(name_letters, start + 1);
  const std::string inner = text.substr(brace + 1, end - brace - 1);
  const std::size_t after =
      std::min(end, text.size() - (has_braces ? 1 : 0)) + (has_braces ? 1 : 0);
  if (text[start] == '{') return {start, after, split(inner, ',')};
  const std::size_t fallback = inner.find(":-");
  if (const auto known = variables_.find(inner.substr(0, fallback)); known != variables_.end()) {
    return {start, after, known->second};
  }
  return {start, after,
          fallback == std::string::npos ? Words() : Words{inner.substr(fallback + 2)}};
}

HomePaths::Words HomePaths::expand(const std::string& word) const {
  constexpr int most_tries = 200;
  constexpr std::size_t longest = 1000;
  Words done;
  Words open{replace_all(word, "${HOME}", "$HOME")};
  for (int tries = 0; !open.empty() && tries < most_tries; ++tries) {
    std::string text = std::move(open.back());
    open.pop_back();
    if (text.starts_with('~')) text.replace(0, 1, "$HOME");
    if (text.size() > longest) continue;
    if (text.find_first_of("${") == std::string::npos) {
      if (!text.empty()) done.push_back(std::move(text));
      continue;
    }
    const auto [start, after, values] = first_choice(text);
    for (const std::string& value : values) {
      open.push_back(text.substr(0, start) + value + text.substr(after));
    }
  }
  return done;
}

}  // namespace gpu_runner
