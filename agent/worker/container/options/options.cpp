#include "agent/worker/container/options/options.hpp"

#include <algorithm>
#include <deque>

#include "agent/worker/container/options/flags.hpp"
#include "agent/worker/job/shell.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

class OptionReader {
 public:
  explicit OptionReader(std::string_view text) {
    // A block of YAML may keep its line breaks.
    const auto words = split_arguments(replace_all(text, "\n", " "));
    words_.assign(words.begin(), words.end());
  }

  Result<> read(const Surroundings& around, Request& request) {
    while (!words_.empty()) {
      const std::string word = next();
      if (word.size() < 2 || word.front() != '-') {
        return fail("'{}' is not a flag; put double quotes around a value that has blanks", word);
      }
      TRY(word[1] == '-' ? take_long(word) : take_short(word));
    }
    // As with docker, -e beats --env-file wherever it stands.
    for (const bool files : {true, false}) {
      for (const auto& each : given_) {
        if ((each.flag->name == "env-file") == files) TRY(apply(each, around, request));
      }
    }
    return {};
  }

 private:
  struct Given {
    const Flag* flag;
    std::string value;
  };

  static Result<> apply(const Given& given, const Surroundings& around, Request& request) {
    const auto applied = given.flag->apply({given.value, around, request});
    if (!applied) return fail("--{}: {}", given.flag->name, applied.error().message);
    return {};
  }

  std::string next() {
    std::string word = std::move(words_.front());
    words_.pop_front();
    return word;
  }

  Result<> take(const Flag& flag, std::optional<std::string> value) {
    if (!value && flag.is_switch) value = "true";
    if (!value && words_.empty()) return fail("--{} needs a value", flag.name);
    given_.push_back({&flag, value ? std::move(*value) : next()});
    return {};
  }

  Result<> take_long(const std::string& word) {
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    std::vector<std::string> known;
    for (const Flag& flag : all_flags()) {
      known.push_back(fmt::format("--{}", flag.name));
      if (known.back() != name) continue;
      if (equals == std::string::npos) return take(flag, std::nullopt);
      return take(flag, word.substr(equals + 1));
    }
    return fail("unknown flag {}{}", name, did_you_mean(name, known));
  }

  // Such as -it, -eNAME and -u=0.
  Result<> take_short(const std::string& word) {
    for (std::size_t at = 1; at < word.size(); ++at) {
      const auto flag = std::ranges::find(all_flags(), word[at], &Flag::letter);
      if (flag == all_flags().end()) return fail("unknown flag -{}", word[at]);
      const std::string rest = word.substr(at + 1);
      if (rest.starts_with('=')) return take(*flag, rest.substr(1));
      if (!rest.empty() && !flag->is_switch) return take(*flag, rest);
      TRY(take(*flag, std::nullopt));
    }
    return {};
  }

  std::deque<std::string> words_;
  std::vector<Given> given_;
};

}  // namespace

Result<> read_options(std::string_view text, const Surroundings& around, Request& request) {
  return OptionReader(text).read(around, request);
}

}  // namespace gpu_runner::container
