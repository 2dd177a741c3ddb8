#include "agent/log/matcher_file.hpp"

#include <array>
#include <set>

#include "protocol/expression/expression.hpp"
#include "protocol/expression/functions.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t most_patterns = 100;

using Groups = MatcherFields<std::optional<std::size_t>>;

struct GroupKey {
  std::string_view name;
  std::optional<std::size_t> Groups::* member;
};

constexpr auto group_keys = std::to_array<GroupKey>({
    {"file", &Groups::file},
    {"line", &Groups::line},
    {"column", &Groups::column},
    {"severity", &Groups::severity},
    {"code", &Groups::code},
    {"message", &Groups::message},
    {"fromPath", &Groups::from_path},
});

// The official runner reads these files as loosely as it does the text of fromJSON().
Result<Array> parse_entries(std::string_view json) {
  const auto document = expression_from_json(json);
  if (!document || !document->is_object()) {
    return fail(R"(A problem matcher file must be JSON of the form {{"problemMatcher": [...]}})");
  }
  return (*document)["problemMatcher"].array();
}

// `taken` has the fields that the matcher's earlier patterns set.
Result<MatcherPattern> parse_pattern(const Value& entry, Groups& taken) {
  const std::string& source = entry["regexp"].string();
  auto regex = Regex::compile(source);
  if (!regex) return fail("Invalid pattern '{}': {}", source, regex.error().message);
  MatcherPattern pattern{.regex = std::move(*regex), .loop = entry["loop"].boolean()};
  for (const auto& [name, member] : group_keys) {
    if (entry[name].is_null()) continue;
    if (taken.*member) return fail("The property '{}' is set twice", name);
    const auto group = parse_integer(to_text(entry[name]));
    if (!group || *group < 0 || std::cmp_greater(*group, pattern.regex.group_count())) {
      return fail("The property '{}' is set to {} which is out of range", name,
                  to_text(entry[name]));
    }
    pattern.groups.*member = *group;
    taken.*member = *group;
  }
  if (pattern.loop && !pattern.groups.message) return fail("The loop pattern must set 'message'");
  return pattern;
}

Result<Matcher> parse_matcher(const Value& entry) {
  Matcher matcher{entry["owner"].string(), entry["severity"].string(), entry["fromPath"].string()};
  if (matcher.owner.empty()) return fail("Owner must not be empty");
  if (!parse_severity(matcher.severity)) {
    return fail("Matcher '{}' contains unexpected default severity '{}'", matcher.owner,
                matcher.severity);
  }
  const Array& patterns = entry["pattern"].array();
  if (patterns.empty()) return fail("Matcher '{}' does not contain any patterns", matcher.owner);
  if (patterns.size() > most_patterns) {
    return fail("Matcher '{}' exceeds the limit of {} patterns", matcher.owner, most_patterns);
  }
  Groups taken;
  for (const Value& source : patterns) {
    if (source["loop"].boolean() && (patterns.size() == 1 || &source != &patterns.back())) {
      return fail("Only the last pattern in a multiline matcher may set 'loop'");
    }
    TRY_ASSIGN(MatcherPattern pattern, parse_pattern(source, taken));
    matcher.patterns.push_back(std::move(pattern));
  }
  if (!taken.message) return fail("At least one pattern must set 'message'");
  return matcher;
}

}  // namespace

Result<std::vector<Matcher>> parse_matchers(std::string_view json) {
  TRY_ASSIGN(const Array entries, parse_entries(json));
  std::vector<Matcher> matchers;
  std::set<std::string> owners;
  for (const Value& entry : entries) {
    TRY_ASSIGN(Matcher matcher, parse_matcher(entry));
    if (!owners.insert(to_lower(matcher.owner)).second) {
      return fail("Duplicate owner name '{}'", matcher.owner);
    }
    matchers.push_back(std::move(matcher));
  }
  return matchers;
}

Result<std::vector<std::string>> parse_matcher_owners(std::string_view json) {
  TRY_ASSIGN(const Array entries, parse_entries(json));
  std::vector<std::string> owners;
  for (const Value& entry : entries) {
    owners.push_back(entry["owner"].string());
  }
  return owners;
}

std::optional<Annotation::Level> parse_severity(std::string_view text) {
  if (text.empty() || equals_ignoring_case(text, "error")) return Annotation::Level::error;
  if (equals_ignoring_case(text, "warning")) return Annotation::Level::warning;
  if (equals_ignoring_case(text, "notice")) return Annotation::Level::notice;
  return std::nullopt;
}

}  // namespace gpu_runner
