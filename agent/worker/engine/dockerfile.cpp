#include "agent/worker/engine/dockerfile.hpp"

#include <algorithm>
#include <deque>

#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

#ifdef __aarch64__
constexpr const char* native_architecture = "arm64";
#else
constexpr const char* native_architecture = "amd64";
#endif

using Words = std::vector<std::string>;

struct Stage {
  std::string name;
  std::string platform;
  // That of FROM comes first.
  Words sources;
};

bool is_name_letter(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_';
}

// Without comments and the texts of here-documents.
std::vector<Words> instructions_of(std::string_view text) {
  const char escape = contains(text.substr(0, 200), "escape=`") ? '`' : '\\';
  std::vector<Words> instructions;
  std::deque<std::string> document_ends;
  std::string joined;
  for (const auto& whole : split(without_bom(text), '\n')) {
    const std::string_view line = trim(whole);
    if (!document_ends.empty()) {
      if (line == document_ends.front()) document_ends.pop_front();
      continue;
    }
    if (line.empty() || line.starts_with('#')) continue;
    joined += whole.substr(0, whole.rfind(line.back()) + (line.back() == escape ? 0 : 1));
    if (line.back() == escape) continue;
    Words words = split(replace_all(std::exchange(joined, ""), "\t", " "), ' ');
    std::erase(words, "");
    for (const auto& word : words) {
      if (!word.starts_with("<<") || word.size() == 2 || word[2] == '<') continue;
      document_ends.push_back(expand(word.substr(word[2] == '-' ? 3 : 2), {}));
    }
    if (words.size() > 1) instructions.push_back(std::move(words));
  }
  return instructions;
}

std::string architecture_of(const std::string& platform) {
  const Words parts = split(platform, '/');
  return parts.empty() ? native_architecture : parts[parts.size() > 1 ? 1 : 0];
}

// What --from=NAME and --mount=...,from=NAME name.
void add_sources(const Words& words, const Environment& globals, Stage& stage) {
  for (std::size_t at = 1; at < words.size() && words[at].starts_with("--"); ++at) {
    const auto [flag, value] = name_and_value(expand(words[at], globals));
    if (flag == "--from") stage.sources.push_back(value);
    for (const auto& field : flag == "--mount" ? split(value, ',') : Words()) {
      if (field.starts_with("from=")) stage.sources.push_back(field.substr(5));
    }
  }
}

std::vector<Stage> stages_of(const Recipe& recipe) {
  const std::string architecture = architecture_of(recipe.platform);
  Environment globals{{"TARGETARCH", architecture},
                      {"TARGETOS", "linux"},
                      {"TARGETPLATFORM", recipe.platform},
                      {"BUILDARCH", native_architecture}};
  std::vector<Stage> stages;
  for (Words& words : instructions_of(recipe.dockerfile)) {
    if (equals_ignoring_case(words[0], "FROM")) {
      Stage stage{.platform = recipe.platform};
      if (words[1].starts_with("--platform=") && words.size() > 2) {
        stage.platform = expand(name_and_value(words[1]).second, globals);
        words.erase(words.begin() + 1);
      }
      stage.sources.push_back(expand(words[1], globals));
      if (words.size() == 4) stage.name = to_lower(words[3]);
      stages.push_back(std::move(stage));
    } else if (!stages.empty()) {
      add_sources(words, globals, stages.back());
    } else if (equals_ignoring_case(words[0], "ARG")) {
      for (std::size_t at = 1; at < words.size(); ++at) {
        const auto [name, value] = name_and_value(words[at]);
        if (name != words[at]) globals[name] = expand(value, globals);
        if (recipe.arguments.contains(name)) globals[name] = recipe.arguments.at(name);
      }
    }
  }
  return stages;
}

bool could_name_image(const std::string& text) {
  return !text.empty() && text != "scratch" && std::ranges::all_of(text, [](char letter) {
    return is_name_letter(letter) || contains("./:@-", {&letter, 1});
  });
}

}  // namespace

std::set<BaseImage> base_images(const Recipe& recipe) {
  const std::vector<Stage> stages = stages_of(recipe);
  std::map<std::string, std::size_t> numbers;
  for (std::size_t number = 0; number < stages.size(); ++number) {
    numbers[std::to_string(number)] = number;
    numbers.emplace(stages[number].name, number);
  }
  numbers[""] = stages.size() - 1;
  const auto target = numbers.find(to_lower(recipe.target));
  if (stages.empty() || target == numbers.end()) return {};

  std::set<std::size_t> pending{target->second};
  std::set<std::size_t> seen;
  std::set<BaseImage> images;
  while (!pending.empty()) {
    const std::size_t number = pending.extract(pending.begin()).value();
    const Stage& stage = stages[number];
    if (!seen.insert(number).second || recipe.contexts.contains(stage.name)) continue;
    if (recipe.stages == Recipe::Stages::all_up_to_target && number > 0) pending.insert(number - 1);
    for (const std::string& source : stage.sources) {
      if (!could_name_image(source) || recipe.contexts.contains(source)) continue;
      const auto other = numbers.find(to_lower(source));
      // In FROM, the name of this stage or a later one means an image.
      if (other != numbers.end() && (other->second < number || &source != stage.sources.data())) {
        pending.insert(other->second);
      } else {
        images.insert({source, stage.platform});
      }
    }
  }
  return images;
}

std::string expand(std::string_view text, const Environment& variables) {
  constexpr std::size_t longest = 4 * kib;
  std::string result(text.substr(0, longest));
  std::erase_if(result, [](char letter) { return letter == '"' || letter == '\''; });
  // From the right, so that inner ones come first.
  for (auto at = result.rfind('$'); at != std::string::npos && result.size() <= longest;
       at = at == 0 ? std::string::npos : result.rfind('$', at - 1)) {
    const bool braced = result.compare(at, 2, "${") == 0;
    const std::string rest = result.substr(at + (braced ? 2 : 1));
    const std::string name(rest.begin(), std::ranges::find_if_not(rest, is_name_letter));
    const std::string inside = braced ? rest.substr(0, rest.find('}')) : name;
    const std::string modifier = inside.substr(name.size());
    if (!modifier.empty() && !modifier.starts_with(":-") && !modifier.starts_with(":+")) continue;
    std::string value = variables.contains(name) ? variables.at(name) : "";
    if (modifier.starts_with(value.empty() ? ":-" : ":+")) value = modifier.substr(2);
    result.replace(at, inside.size() + (braced ? 3 : 1), value);
  }
  return result;
}

std::pair<std::string, std::string> name_and_value(std::string_view text) {
  const std::string name(text.substr(0, text.find('=')));
  return {name, std::string(text.substr(std::min(name.size() + 1, text.size())))};
}

}  // namespace gpu_runner::engine
