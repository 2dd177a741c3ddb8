// The table for a workflow file.
#include "protocol/workflow/permissions.hpp"
#include "protocol/workflow/schema.hpp"

namespace gpu_runner::schema {
namespace {

// What is known at each point on the way of a job.
constexpr Names at_start = names::github | names::inputs | names::vars;
constexpr Names after_needs = at_start | names::needs;
constexpr Names in_leg = after_needs | names::strategy;
constexpr Names on_runner = in_leg | names::steps | names::job | names::env;
constexpr Names in_step = on_runner | names::secrets | names::hash_files;
constexpr Names in_step_condition = on_runner | names::hash_files | names::step_status;

Rule forge_only(Rule rule) {
  return marked(Rule::Special::forge_only, std::move(rule));
}
Rule gitea_evaluates(Rule rule) {
  return marked(Rule::Special::gitea_evaluates, std::move(rule));
}

Rule permissions() {
  Properties scopes;
  for (const auto& scope : permission_scopes()) {
    scopes.push_back({std::string(scope.name), word(scope.levels)});
  }
  return forge_only(word("read-all write-all") | record(scopes));
}

Rule concurrency(Names allowed, const Rule& group) {
  const Rule settings = record({
      {"group", name(), Presence::required},
      {"cancel-in-progress", boolean()},
      {"queue", word("single max")},
  });
  return forge_only(with(allowed, group | settings));
}

Rule defaults(Names allowed) {
  const Rule run = record({{"shell", name()}, {"working-directory", name()}});
  return record({{"run", gitea_evaluates(with(allowed, run))}});
}

// `inside_parallel` is the rule for what a `parallel` block lists.
Rule step(const Rule& inside_parallel) {
  const Properties every = {
      {"name", with(in_step, text())},
      {"id", name()},
      {"continue-on-error", with(in_step, boolean())},
  };
  const Properties working = every + Properties{
                                         {"if", with(in_step_condition, condition())},
                                         {"timeout-minutes", with(in_step, number())},
                                         {"env", with(in_step, map_of(text()))},
                                         {"background", boolean()},
                                     };
  const Properties run = {
      {"run", with(in_step, script()), Presence::required},
      {"working-directory", with(in_step, text())},
      {"shell", gitea_evaluates(name())},
  };
  const Properties uses = {{"uses", name(), Presence::required},
                           {"with", with(in_step, map_of(text()))}};
  return record(working + run) | record(working + uses) |
         record(every + Properties{{"wait", one_or_list_of(name()), Presence::required}}) |
         record(every + Properties{{"wait-all", null() | boolean(), Presence::required}}) |
         record(every + Properties{{"cancel", name(), Presence::required}}) |
         record({{"parallel", list_of(inside_parallel), Presence::required}});
}

Properties container() {
  const Rule credentials = record({{"username", name()}, {"password", name()}});
  return {
      {"image", name()},
      {"options", text()},
      {"env", map_of(with(on_runner | names::secrets, text()))},
      {"ports", list_of(name())},
      {"volumes", list_of(name())},
      {"credentials", with(names::secrets | names::env, credentials)},
  };
}

Rule strategy() {
  const Rule filters = list_of(map_of(anything()));
  const Rule matrix = record({{"include", filters}, {"exclude", filters}}, list_of(anything()));
  return record({{"fail-fast", boolean()}, {"max-parallel", number()}, {"matrix", matrix}});
}

Properties every_job() {
  return {
      {"name", with(in_leg, text())},
      {"needs", one_or_list_of(name())},
      {"if", with(after_needs | names::job_status, condition())},
      {"strategy", with(after_needs, strategy())},
      {"permissions", permissions()},
      {"concurrency", concurrency(in_leg, name())},
  };
}

Properties job_with_steps() {
  const Rule labels = one_or_list_of(name());
  const Properties service = container() + Properties{{"entrypoint", text()}, {"command", text()}};
  const Rule environment = record({
      {"name", text(), Presence::required},
      {"url", with(on_runner, text())},
      {"deployment", boolean()},
  });
  const Rule snapshot = record({
      {"image-name", name(), Presence::required},
      {"if", with(in_step_condition, condition())},
      {"version", name()},
  });
  return {
      {"runs-on", with(in_leg, labels | record({{"group", name()}, {"labels", labels}})),
       Presence::required},
      {"timeout-minutes", with(in_leg, number())},
      {"cancel-timeout-minutes", forge_only(with(in_leg, number()))},
      {"continue-on-error", with(in_leg, boolean())},
      {"container", with(in_leg, text() | record(container()))},
      {"services", with(in_leg, map_of(name() | record(service)))},
      {"env", with(in_leg | names::secrets, map_of(text()))},
      {"environment", forge_only(with(in_leg, text() | environment))},
      {"outputs", map_of(with(on_runner | names::secrets, text()))},
      {"defaults", defaults(in_leg | names::env)},
      {"steps", list_of(step(step(unread())))},
      {"snapshot", forge_only(with(in_leg, name() | snapshot))},
  };
}

Properties job_with_call() {
  const Rule scalar = text() | boolean() | number();
  return {
      {"uses", name(), Presence::required},
      {"with", map_of(with(in_leg, scalar))},
      {"secrets", word("inherit") | map_of(with(in_leg | names::secrets, scalar))},
      {"runs-on", {.special = Rule::Special::gitea_only}},
  };
}

}  // namespace

const Rule& workflow_file() {
  static const Rule job =
      record(every_job() + job_with_steps()) | record(every_job() + job_with_call());
  static const Rule file = record({
      {"name", forge_only(text())},
      {"description", forge_only(text())},
      {"run-name", forge_only(with(at_start, text()))},
      {"on", forge_only(triggers()), Presence::required},
      {"permissions", permissions()},
      {"concurrency", concurrency(at_start, text())},
      {"env", with(at_start | names::secrets, map_of(text()))},
      {"defaults", defaults(0)},
      {"jobs", map_of(job), Presence::required},
  });
  return file;
}

}  // namespace gpu_runner::schema
