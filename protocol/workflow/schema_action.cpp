// The table for action.yml.
#include "protocol/workflow/schema.hpp"

namespace gpu_runner::schema {
namespace {

constexpr auto required = Presence::required;

// An action sees no secrets, vars or needs but through its inputs.
constexpr Names in_job = names::github | names::strategy | names::job;
constexpr Names in_action = in_job | names::inputs | names::steps | names::env;
constexpr Names in_step = in_action | names::hash_files;

Rule composite_step() {
  const Properties every = {
      {"name", with(in_step, text())},
      {"id", name()},
      {"if", with(in_step | names::step_status, condition())},
      {"env", with(in_step, map_of(text()))},
      {"continue-on-error", with(in_step, boolean())},
  };
  const Properties run = {
      {"run", with(in_step, script()), required},
      {"shell", with(in_step, text()), required},
      {"working-directory", with(in_step, text())},
  };
  const Properties uses = {{"uses", name(), required}, {"with", with(in_step, map_of(text()))}};
  return record(every + run) | record(every + uses);
}

Rule runs() {
  const Properties every = {{"using", name(), required}};
  const Rule stage_condition = with(in_step | names::step_status, name());
  const Properties staged =
      every + Properties{{"pre-if", stage_condition}, {"post-if", stage_condition}};
  const Properties node = {{"main", name(), required}, {"pre", name()}, {"post", name()}};
  const Properties docker = {
      {"image", name(), required},
      {"entrypoint", name()},
      {"pre-entrypoint", name()},
      {"post-entrypoint", name()},
      {"args", list_of(with(names::inputs, text()))},
      {"env", with(names::inputs, map_of(text()))},
  };
  const Properties composite = {{"steps", list_of(composite_step()), required}};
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
      {"runs", runs(), required},
  };
  return record(root, unread());
}

}  // namespace

const Rule& action_file() {
  static const Rule file = make_action_file();
  return file;
}

}  // namespace gpu_runner::schema
