#include "protocol/workflow/schema.hpp"

#include <algorithm>

#include "protocol/job/job.hpp"
#include "support/text.hpp"

namespace gpu_runner::schema {

Scope parsing_scope(Names allowed) {
  constexpr std::size_t many = 255;
  constexpr std::pair<Names, const char*> contexts[] = {
      {names::github, "github"},   {names::inputs, "inputs"},     {names::vars, "vars"},
      {names::needs, "needs"},     {names::strategy, "strategy"}, {names::strategy, "matrix"},
      {names::secrets, "secrets"}, {names::steps, "steps"},       {names::job, "job"},
      {names::job, "runner"},      {names::env, "env"},           {names::jobs, "jobs"},
  };
  Scope scope;
  for (const auto& [member, context] : contexts) {
    if ((allowed & member) != 0) scope.contexts.set(context, {});
  }
  if ((allowed & names::github) != 0) add_github_aliases(scope.contexts);
  if ((allowed & names::hash_files) != 0) scope.functions.push_back({"hashFiles", 1, many});
  if ((allowed & (names::step_status | names::job_status)) != 0) {
    const std::size_t job_names = (allowed & names::job_status) != 0 ? many : 0;
    scope.functions.push_back({"always"});
    scope.functions.push_back({"cancelled"});
    scope.functions.push_back({"failure", 0, job_names});
    scope.functions.push_back({"success", 0, job_names});
  }
  return scope;
}

Rule word(std::string_view list) {
  return {.words = split(list, ' ')};
}

Rule list_of(const Rule& item) {
  return {.item = std::make_shared<Rule>(item)};
}

Rule one_or_list_of(const Rule& item) {
  return item | list_of(item);
}

Rule map_of(const Rule& value) {
  return record({}, value);
}

Rule record(Properties properties) {
  return {.shapes = {std::make_shared<Shape>(Shape{std::move(properties)})}};
}

Rule record(Properties properties, const Rule& others) {
  Shape shape{std::move(properties), std::make_shared<Rule>(others)};
  return {.shapes = {std::make_shared<Shape>(std::move(shape))}};
}

Rule with(Names allowed, Rule rule) {
  rule.names |= allowed;
  return rule;
}

Rule marked(Rule::Special special, Rule rule) {
  rule.special = special;
  return rule;
}

Rule operator|(Rule first, const Rule& second) {
  first.null |= second.null;
  first.boolean |= second.boolean;
  first.number |= second.number;
  first.text = std::max(first.text, second.text);
  first.words.insert(first.words.end(), second.words.begin(), second.words.end());
  if (second.item) first.item = second.item;
  first.shapes.insert(first.shapes.end(), second.shapes.begin(), second.shapes.end());
  return first;
}

Properties operator+(Properties first, const Properties& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace gpu_runner::schema
