// The table for action.yml.
#include "protocol/workflow/schema.hpp"

namespace gpu_runner::schema {
namespace {

// An action sees no secrets, vars or needs but through its inputs.
constexpr Names in_job = names::github | names::strategy | names::job;
constexpr Names in_action = in_job | names::inputs | names::steps | names::env;
constexpr Names in_action_step = in_action | names::hash_files;

Rule composite_step() {
  const Properties every = {
      {"name", with(in_action_step, text())},
      {"id", name()},
      {"if", with(in_action_step | names::step_status, condition())},
      {"env", with(in_action_step, map_of(text()))},
      {"continue-on-error", with(in_action_step, boolean())},
  };
  const Properties run = {
      {"run", with(in_action_step, script()), Presence::required},
      {"shell", with(in_action_step, text()), Presence::required},
      {"working-directory", with(in_action_step, text())},
  };
  const Properties uses = {{"uses", name(), Presence::required},
                           {"with", with(in_action_step, map_of(text()))}};
  return record(every + run) | record(every + uses);
}

Rule runs() {
  const Properties every = {{"using", name(), Presence::required}};
  const Rule stage_condition = with(in_action_step | names::step_status, name());
  const Properties staged =
      every + Properties{{"pre-if", stage_condition}, {"post-if", stage_condition}};
  const Properties node = {{"main", name(), Presence::required}, {"pre", name()}, {"post", name()}};
  const Properties docker = {
      {"image", name(), Presence::required},
      {"entrypoint", name()},
      {"pre-entrypoint", name()},
      {"post-entrypoint", name()},
      {"args", list_of(with(names::inputs, text()))},
      {"env", with(names::inputs, map_of(text()))},
  };
  const Properties composite = {{"steps", list_of(composite_step()), Presence::required}};
  return record(staged + node) | record(staged + docker) | record(every + composite);
}

Rule make_action_file() {
  const Properties input = {
      {"default", with(in_job | names::hash_files, text())},
      {"deprecationMessage", text()},
  };
  const Properties output = {{"description", unread()}, {"value", with(in_action, text())}};
  const Properties root = {
      {"name", text()},
      {"inputs", null() | map_of(null() | record(input, unread()))},
      {"outputs", null() | map_of(null() | record(output))},
      {"runs", runs(), Presence::required},
  };
  return record(root, unread());
}

}  // namespace

const Rule& action_file() {
  static const Rule file = make_action_file();
  return file;
}

}  // namespace gpu_runner::schema
