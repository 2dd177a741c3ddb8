#include "agent/worker/steps/home_checks.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "agent/worker/steps/home_paths.hpp"
#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Words = std::vector<std::string>;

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
