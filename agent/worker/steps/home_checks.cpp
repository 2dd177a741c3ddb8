#include "agent/worker/steps/home_checks.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Words = std::vector<std::string>;

bool has_word(const Words& words, std::string_view patterns) {
  return std::ranges::any_of(words,
                             [&](const std::string& word) { return matches_any(patterns, word); });
}

// `from` starts at a test of a folder. Whether all that depends on it is a `mkdir` or a failure, so
// that a folder which is there already makes no difference.
bool only_makes_or_insists(std::span<const ShellCommand> from) {
  if (from.size() < 2 || from[1].words.empty()) return false;
  const ShellCommand& next = from[1];
  const bool is_negated = has_word(from[0].words, "!") || has_word(from[0].leaders, "!");
  const bool is_alone = has_word(next.leaders, "then")
                            ? is_negated && from.size() > 2 && from[2].words == Words{"fi"}
                            : next.operators == (is_negated ? "&&" : "||") && next.leaders.empty();
  return is_alone && (next.words[0] == "mkdir" || next.words == Words{"exit", "1"});
}

// Follows a script's variables and `cd`, as far as they lead into the home.
class HomePaths {
 public:
  // Below the home, which itself is "."; empty for any other path.
  [[nodiscard]] std::string of(const std::string& word) const {
    const std::string first = word.substr(0, word.find('/'));
    const std::string name = replace_all(replace_all(first, "{", ""), "}", "");
    const auto variable = variables_.find(name);
    fs::path path;
    if (variable != variables_.end() && !variable->second.empty()) {
      path = variable->second + word.substr(first.size());
    } else if (first.starts_with('.') && !current_.empty()) {
      path = current_ + '/' + word;
    }
    for (const char* home : {"/home/runner", "/github/home"}) {
      if (is_within(word, home)) path = fs::path(word).lexically_relative(home);
    }
    const std::string plain = without_last_slashes(path.lexically_normal().string());
    return plain.starts_with("..") ? "" : plain;
  }

  void follow(const ShellCommand& command) {
    for (const std::string& assignment : command.assignments) {
      const std::size_t equals = assignment.find('=');
      const std::string name = '$' + assignment.substr(0, equals);
      variables_[name] = of(assignment.substr(equals + 1));
    }
    if (!command.words.empty() && command.words[0] == "cd") {
      current_ = command.words.size() == 1 ? "." : of(command.words[1]);
    }
  }

 private:
  std::map<std::string, std::string> variables_{{"~", "."}, {"$HOME", "."}};
  std::string current_;
};

// The words of the first command that name what it looks for, or makes only where there is nothing.
Words expected_absent(std::span<const ShellCommand> from) {
  Words words = from[0].words;
  words.erase(std::ranges::find(words, ">"), words.end());
  const std::string& program = words.empty() ? from[0].operators : words[0];
  if (program == "mkdir") return has_word(words, "-*p*") ? Words() : words;
  if (matches_any("mv ln", program) || (program == "cp" && has_word(words, "-*[rRa]*")) ||
      (program == "git" && has_word(words, "clone"))) {
    return {words.back()};
  }
  Words tested;
  // After `&&` within double brackets, the program is the test's flag.
  if (!matches_any(R"(test \[ \[\[ -d -e)", program) || only_makes_or_insists(from)) return tested;
  for (std::size_t at = 1; at < words.size(); ++at) {
    if (words[at - 1] == "-d" || words[at - 1] == "-e") tested.push_back(words[at]);
  }
  return tested;
}

// Only of the hidden folders, where the caches are.
std::set<std::string> paths_expected_absent(const std::vector<Step>& steps) {
  std::set<std::string> paths;
  std::set<std::string> made;
  for (const Step& step : steps) {
    const std::vector<ShellCommand> commands = read_script(display_text(step.script));
    HomePaths home;
    for (auto from = std::span(commands); !from.empty(); from = from.subspan(1)) {
      for (const std::string& word : expected_absent(from)) {
        std::string path = home.of(word);
        if (path.size() > 1 && path[0] == '.' && !made.contains(path))
          paths.insert(std::move(path));
      }
      // From here on a fresh machine has it too.
      const Words& words = from[0].words;
      for (const std::string& word : words) {
        if (words[0] == "mkdir" && from[0].leaders.empty()) made.insert(home.of(word));
      }
      home.follow(from[0]);
    }
  }
  return paths;
}

}  // namespace

void remove_expected_absent(const JobFacts& facts, StepLog& log) {
  const kept::KeptSpec& kept = facts.host().kept;
  if (kept.stacks.empty()) return;
  for (const std::string& path : paths_expected_absent(facts.spec().job.steps)) {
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
    log.line(fmt::format("The kept cache in ~/{} is left out, as a step expects it to be missing.",
                         path));
  }
}

}  // namespace gpu_runner
