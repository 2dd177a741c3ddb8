// Checks of a job's settings that a schema table cannot express.
#include <algorithm>

#include "protocol/workflow/matrix.hpp"
#include "protocol/workflow/parts.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Kind = Template::Kind;

// Whether it holds no expression and nothing that was refused.
bool is_constant(const Template& source) {
  if (source.kind == Kind::sequence) return std::ranges::all_of(source.items, is_constant);
  if (source.kind != Kind::mapping) return source.kind == Kind::literal;
  return std::ranges::all_of(source.entries, [](const TemplateEntry& entry) {
    return is_constant(entry.key) && is_constant(entry.value);
  });
}

void check_runner_group(const Template& group, Findings& findings) {
  const auto name = literal_text(group);
  const auto parts = split(name, '/');
  if (parts.size() < 2) return;
  constexpr std::string_view owners[] = {"org", "organization", "ent", "enterprise"};
  const bool has_owner = parts.size() == 2 && std::ranges::count(owners, parts.front()) > 0;
  if (has_owner && !parts.back().empty()) return;
  constexpr std::string_view advice =
      " Please use 'organization/' or 'enterprise/' prefix to target a single runner group.";
  findings.add(group.position,
               fmt::format("Invalid runs-on group name '{}'.{}", name, has_owner ? "" : advice));
}

void check_container(const Template& container, Findings& findings) {
  const bool is_mapping = container.kind == Kind::mapping;
  const Template& image = is_mapping ? container["image"] : container;
  if ((is_mapping && !image.present() && is_constant(container)) ||
      literal_text(image) == "docker://") {
    findings.add(container.position, "Container image cannot be empty");
  }
}

void check_snapshot_version(const Template& version, Findings& findings) {
  const auto text = literal_text(version);
  const auto digits = text.find_first_not_of("0123456789");
  if (text.empty() || (digits > 0 && digits != std::string::npos && text.substr(digits) == ".*"))
    return;
  findings.add(version.position,
               fmt::format("Expected format '{{major-version}}.*' Actual '{}'", text));
}

}  // namespace

void check_concurrency(const Template& concurrency, Findings& findings) {
  constexpr std::size_t longest_group = 400;
  const Template& group = concurrency.kind == Kind::mapping ? concurrency["group"] : concurrency;
  if (literal_text(group).size() <= longest_group) return;
  findings.add(group.position, fmt::format("Concurrency group name must be less than {} characters",
                                           longest_group));
}

void check_job_settings(const Template& job, Findings& findings) {
  check_runner_group(job["runs-on"]["group"], findings);
  check_concurrency(job["concurrency"], findings);
  check_snapshot_version(job["snapshot"]["version"], findings);
  check_container(job["container"], findings);
  for (const auto& service : job["services"].entries) {
    check_container(service.value, findings);
  }
}

void check_strategy(const Template& strategy, Findings& findings) {
  const Template& matrix = strategy["matrix"];
  bool any_empty = false;
  for (const auto& [key, values] : matrix.entries) {
    const auto name = literal_text(key);
    if (name.empty() || name == "include" || name == "exclude") continue;
    if (values.kind != Kind::sequence || !values.items.empty()) continue;
    findings.add(values.position, empty_vector_message(name));
    any_empty = true;
  }
  if (any_empty || !is_constant(matrix)) return;
  const auto value = evaluate(matrix, {});
  const auto legs = value.and_then(
      [](const Value& evaluated) { return expand_strategy(Object{{"matrix", evaluated}}); });
  if (!legs) findings.add(matrix.position, legs.error().message);
}

}  // namespace gpu_runner
