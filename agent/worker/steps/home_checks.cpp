#include "agent/worker/steps/home_checks.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Words = std::vector<std::string>;

bool has_word(const Words& words, std::string_view patterns) {
  return std::ranges::any_of(words,
                             [&](const std::string& word) { return matches_any(patterns, word); });
}

// Its effect is the same whether a folder was there or not.
bool is_indifferent(const ShellCommand& command) {
  return !command.words.empty() && matches_any("mkdir du ls rm chmod chown true", command.words[0]);
}

// `from` starts at a test of a folder.
bool makes_no_difference(std::span<const ShellCommand> from) {
  // In `$(...)` its output counts too.
  if (from.size() < 2 || contains(from[0].operators, "(")) return false;
  const ShellCommand& next = from[1];
  if (has_word(next.leaders, "then")) {
    const auto body = from.subspan(1);
    const auto end = std::ranges::find(body, Words{"fi"}, &ShellCommand::words);
    return std::all_of(body.begin(), end, [](const ShellCommand& each) {
      return is_indifferent(each) && !has_word(each.leaders, "else elif");
    });
  }
  // After `&&`, the test's own result is the step's if nothing follows.
  const bool is_last = from.size() == 2 || contains(from[2].operators, "|");
  const bool is_alone =
      next.leaders.empty() && (next.operators == "||" || (next.operators == "&&" && !is_last));
  return is_alone && is_indifferent(next);
}

// Follows the scripts' variables and `cd`, as far as they lead into the home.
class HomePaths {
 public:
  // What the word may stand for, below the home.
  [[nodiscard]] Words of(const std::string& word) const {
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

  void begin_step() { folders_.assign(1, ""); }

  // Before its words are looked at.
  void enter(const ShellCommand& command) {
    for (const char sign : command.operators) {
      if (sign == '(') folders_.push_back(folders_.back());
      if (sign == ')' && folders_.size() > 1) folders_.pop_back();
    }
  }

  void follow(const ShellCommand& command) {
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

 private:
  void assign(const std::string& text) {
    const std::size_t equals = text.find('=');
    variables_[text.substr(0, equals)] = expand(text.substr(equals + 1));
  }

  // The first variable or list in braces that the text has: where it is, and its values.
  [[nodiscard]] std::tuple<std::size_t, std::size_t, Words> first_choice(
      const std::string& text) const {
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

  // Without those that have an unknown part.
  [[nodiscard]] Words expand(const std::string& word) const {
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

  static constexpr const char* name_letters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

  std::map<std::string, Words> variables_{{"HOME", {"/home/runner"}}};
  // The current one of each subshell; empty where it is not known.
  std::vector<fs::path> folders_;
};

// The words of the first command that name what it looks for, or makes only where there is nothing.
Words expected_absent(std::span<const ShellCommand> from) {
  Words words = from[0].words;
  words.erase(std::ranges::find(words, ">"), words.end());
  if (words.empty()) return words;
  const std::string program = words[0];
  const bool may_fail = from.size() > 1 && from[1].operators == "||" && is_indifferent(from[1]);
  if (program == "mkdir") return has_word(words, "-*p*") || may_fail ? Words() : words;
  if (matches_any("mv ln", program) || (program == "cp" && has_word(words, "-*[rRa]*")) ||
      (program == "git" && has_word(words, "clone"))) {
    return {words.back()};
  }
  Words tested;
  // After `&&` within double brackets, the program is the test's flag.
  if (!matches_any(R"(test \[ \[\[ -d -e)", program) || makes_no_difference(from)) return tested;
  for (std::size_t at = 1; at < words.size(); ++at) {
    if (words[at - 1] == "-d" || words[at - 1] == "-e") tested.push_back(words[at]);
  }
  return tested;
}

// The hidden folders, where the caches are, each with the first command that wants it missing.
class Expectations {
 public:
  void read(const Step& step) {
    const std::vector<ShellCommand> commands = read_script(display_text(step.script));
    home_.begin_step();
    for (auto from = std::span(commands); !from.empty(); from = from.subspan(1)) {
      home_.enter(from[0]);
      for (const std::string& word : expected_absent(from)) {
        expect_absent(word, from[0]);
      }
      note_folders_made_by(from[0]);
      home_.follow(from[0]);
    }
  }

  [[nodiscard]] const std::map<std::string, std::string>& absent() const { return absent_; }

 private:
  void expect_absent(const std::string& word, const ShellCommand& command) {
    for (const std::string& path : home_.of(word)) {
      if (path.size() < 2 || path[0] != '.' || made_.contains(path)) continue;
      absent_.try_emplace(path, join(command.words, " "));
    }
  }

  // From here on a fresh machine has them too.
  void note_folders_made_by(const ShellCommand& command) {
    if (command.words.empty() || command.words[0] != "mkdir" || !command.leaders.empty()) return;
    for (const std::string& word : command.words) {
      for (fs::path path : home_.of(word)) {
        while (!path.empty() && made_.insert(path).second) {
          path = path.parent_path();
        }
      }
    }
  }

  HomePaths home_;
  std::set<std::string> made_;
  std::map<std::string, std::string> absent_;
};

}  // namespace

void remove_expected_absent(const JobFacts& facts, StepLog& log) {
  const kept::KeptSpec& kept = facts.host().kept;
  if (kept.stacks.empty()) return;
  Expectations expected;
  for (const Step& step : facts.spec().job.steps) {
    expected.read(step);
  }
  for (const auto& [name, command] : expected.absent()) {
    const std::string& path = name;
    // The operator's folders and volumes are whole, and so are meant to be found.
    const auto is_near = [&](const fs::path& other) {
      const fs::path own = facts.paths().home() / path;
      const fs::path folder = facts.paths().home() / other;
      return is_within(own, folder) || is_within(folder, own);
    };
    if (std::ranges::any_of(kept.folders, is_near) ||
        std::ranges::any_of(facts.host().features.volumes, is_near, &VolumeSettings::path) ||
        !is_folder(facts.paths().home() / path)) {
      continue;
    }
    for (const JobPaths::Mapping& home : facts.paths().homes()) {
      std::ignore = remove_tree(home.job / path);
    }
    log.line(
        fmt::format("The kept cache in ~/{} is left out, as a step expects it to be missing: {}",
                    path, command));
  }
}

}  // namespace gpu_runner
