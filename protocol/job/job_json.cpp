#include "protocol/job/job_json.hpp"

namespace gpu_runner {
namespace {

template <typename Item>
Array encode_all(const std::vector<Item>& items, Value (*encode)(const Item&)) {
  Array encoded;
  encoded.reserve(items.size());
  for (const auto& item : items) {
    encoded.push_back(encode(item));
  }
  return encoded;
}

template <typename Item>
std::vector<Item> decode_all(const Value& encoded, Item (*decode)(const Value&)) {
  std::vector<Item> items;
  items.reserve(encoded.array().size());
  for (const auto& item : encoded.array()) {
    items.push_back(decode(item));
  }
  return items;
}

template <typename Enum>
Enum decode_enum(const Value& encoded) {
  return static_cast<Enum>(encoded.integer());
}

Value encode_template(const Template& source);
Template decode_template(const Value& encoded);

Value encode_entry(const TemplateEntry& entry) {
  return Object{{"key", encode_template(entry.key)}, {"value", encode_template(entry.value)}};
}

TemplateEntry decode_entry(const Value& encoded) {
  return {decode_template(encoded["key"]), decode_template(encoded["value"])};
}

Value encode_template(const Template& source) {
  if (!source.present()) return {};
  Object encoded{{"kind", static_cast<int>(source.kind)},
                 {"value", source.value},
                 {"line", source.position.line},
                 {"column", source.position.column}};
  // JSON has no NaN or infinity.
  if (source.value.is_number()) encoded.set("number", to_text(source.value));
  if (!source.items.empty()) encoded.set("items", encode_all(source.items, encode_template));
  if (!source.entries.empty()) encoded.set("entries", encode_all(source.entries, encode_entry));
  return encoded;
}

Template decode_template(const Value& encoded) {
  const bool lost_number = encoded["value"].is_null() && encoded["number"].is_string();
  return {.kind = decode_enum<Template::Kind>(encoded["kind"]),
          .value = lost_number ? Value(to_number(encoded["number"])) : encoded["value"],
          .items = decode_all(encoded["items"], decode_template),
          .entries = decode_all(encoded["entries"], decode_entry),
          .position = {static_cast<int>(encoded["line"].integer()),
                       static_cast<int>(encoded["column"].integer())}};
}

Value encode_step(const Step& step) {
  return Object{{"kind", static_cast<int>(step.kind)},
                {"id", step.id},
                {"key", step.key},
                {"name", encode_template(step.name)},
                {"condition", step.condition},
                {"env", encode_template(step.env)},
                {"continue_on_error", encode_template(step.continue_on_error)},
                {"timeout_minutes", encode_template(step.timeout_minutes)},
                {"background", step.background},
                {"script", encode_template(step.script)},
                {"shell", encode_template(step.shell)},
                {"working_directory", encode_template(step.working_directory)},
                {"uses", Object{{"kind", static_cast<int>(step.uses.kind)},
                                {"server", step.uses.server},
                                {"repository", step.uses.repository},
                                {"path", step.uses.path},
                                {"ref", step.uses.ref}}},
                {"with", encode_template(step.with)},
                {"targets", step.targets}};
}

Step decode_step(const Value& encoded) {
  const Value& uses = encoded["uses"];
  return {.kind = decode_enum<Step::Kind>(encoded["kind"]),
          .id = encoded["id"].string(),
          .key = encoded["key"].string(),
          .name = decode_template(encoded["name"]),
          .condition = encoded["condition"].string(),
          .env = decode_template(encoded["env"]),
          .continue_on_error = decode_template(encoded["continue_on_error"]),
          .timeout_minutes = decode_template(encoded["timeout_minutes"]),
          .background = encoded["background"].boolean(),
          .script = decode_template(encoded["script"]),
          .shell = decode_template(encoded["shell"]),
          .working_directory = decode_template(encoded["working_directory"]),
          .uses = {.kind = decode_enum<ActionReference::Kind>(uses["kind"]),
                   .server = uses["server"].string(),
                   .repository = uses["repository"].string(),
                   .path = uses["path"].string(),
                   .ref = uses["ref"].string()},
          .with = decode_template(encoded["with"]),
          .targets = encoded["targets"].strings()};
}

Value encode_resolver(const ActionResolver& resolver) {
  return Object{{"kind", static_cast<int>(resolver.kind)},
                {"server", resolver.server},
                {"url", resolver.url},
                {"token", resolver.token},
                {"download_token", resolver.download_token},
                {"bearer_for_codeload", resolver.bearer_for_codeload},
                {"dependencies", resolver.dependencies},
                {"user_agent", resolver.user_agent}};
}

ActionResolver decode_resolver(const Value& encoded) {
  return {.kind = decode_enum<ActionResolver::Kind>(encoded["kind"]),
          .server = encoded["server"].string(),
          .url = encoded["url"].string(),
          .token = encoded["token"].string(),
          .download_token = encoded["download_token"].string(),
          .bearer_for_codeload = encoded["bearer_for_codeload"].boolean(),
          .dependencies = encoded["dependencies"],
          .user_agent = encoded["user_agent"].string()};
}

}  // namespace

Value encode_job(const Job& job) {
  return Object{{"key", job.key},
                {"name", job.name},
                {"labels", job.labels},
                {"origin", Object{{"repository_url", job.origin.repository_url},
                                  {"local_repository", job.origin.local_repository},
                                  {"actions_url", job.origin.actions_url},
                                  {"ca_pem", job.origin.ca_pem},
                                  {"resolver", encode_resolver(job.origin.action_resolver)}}},
                {"contexts", job.contexts},
                {"masks", job.masks},
                {"mask_patterns", job.mask_patterns},
                {"flags", job.flags},
                {"step_variables", job.step_variables},
                {"action_variables", job.action_variables},
                {"permissions", job.permissions},
                {"env", encode_all(job.env, encode_template)},
                {"defaults", encode_all(job.defaults, encode_template)},
                {"container", encode_template(job.container)},
                {"services", encode_template(job.services)},
                {"outputs", encode_template(job.outputs)},
                {"environment_url", encode_template(job.environment_url)},
                {"steps", encode_all(job.steps, encode_step)},
                {"time_limit", job.time_limit.count()}};
}

Job decode_job(const Value& encoded) {
  const Value& origin = encoded["origin"];
  return {.key = encoded["key"].string(),
          .name = encoded["name"].string(),
          .labels = encoded["labels"].strings(),
          .origin = {.repository_url = origin["repository_url"].string(),
                     .local_repository = origin["local_repository"].string(),
                     .actions_url = origin["actions_url"].string(),
                     .ca_pem = origin["ca_pem"].string(),
                     .action_resolver = decode_resolver(origin["resolver"])},
          .contexts = encoded["contexts"].object(),
          .masks = encoded["masks"].strings(),
          .mask_patterns = encoded["mask_patterns"].strings(),
          .flags = encoded["flags"].object(),
          .step_variables = encoded["step_variables"].object(),
          .action_variables = encoded["action_variables"].object(),
          .permissions = encoded["permissions"].object(),
          .env = decode_all(encoded["env"], decode_template),
          .defaults = decode_all(encoded["defaults"], decode_template),
          .container = decode_template(encoded["container"]),
          .services = decode_template(encoded["services"]),
          .outputs = decode_template(encoded["outputs"]),
          .environment_url = decode_template(encoded["environment_url"]),
          .steps = decode_all(encoded["steps"], decode_step),
          .time_limit = std::chrono::milliseconds(encoded["time_limit"].integer())};
}

}  // namespace gpu_runner
