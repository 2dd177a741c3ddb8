#include "protocol/workflow/action_manifest.hpp"

#include "protocol/workflow/parts.hpp"
#include "protocol/workflow/schema_check.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Runtime {
  std::string_view name;
  ActionManifest::Kind kind;
  // The key of `runs` without which it has nothing to run.
  std::string_view key;
  int node_version = 0;
};

constexpr Runtime runtimes[] = {
    {"composite", ActionManifest::Kind::composite, "steps"},
    {"docker", ActionManifest::Kind::docker, "image"},
    {"node12", ActionManifest::Kind::node, "main", 12},
    {"node16", ActionManifest::Kind::node, "main", 16},
    {"node20", ActionManifest::Kind::node, "main", 20},
    {"node24", ActionManifest::Kind::node, "main", 24},
};

void read_runtime(const Template& runs, ActionManifest& manifest, Findings& findings) {
  const Template& given = runs["using"];
  if (!given.present()) return;
  std::vector<std::string> known;
  for (const auto& runtime : runtimes) {
    known.emplace_back(runtime.name);
    if (!equals_ignoring_case(given.value.string(), runtime.name)) continue;
    manifest.kind = runtime.kind;
    manifest.node_version = runtime.node_version;
    if (runs[runtime.key].present() || !findings.empty()) return;
    findings.add(given.position,
                 fmt::format("'using: {}' needs the key '{}'", runtime.name, runtime.key));
    return;
  }
  findings.add(given.position, fmt::format("'using: {}' is not supported; use one of {}",
                                           given.value.string(), join(known, ", ")));
}

void read_runs(const Template& runs, ActionManifest& manifest, Findings& findings) {
  read_runtime(runs, manifest, findings);
  const bool docker = manifest.kind == ActionManifest::Kind::docker;
  manifest.pre = literal_text(runs[docker ? "pre-entrypoint" : "pre"]);
  manifest.main = literal_text(runs[docker ? "entrypoint" : "main"]);
  manifest.post = literal_text(runs[docker ? "post-entrypoint" : "post"]);
  if (runs["pre-if"].present()) manifest.pre_condition = runs["pre-if"].value.string();
  if (runs["post-if"].present()) manifest.post_condition = runs["post-if"].value.string();
  manifest.steps = read_steps(runs["steps"], Dialect::github, findings);
  manifest.image = literal_text(runs["image"]);
  manifest.args = runs["args"];
  manifest.env = runs["env"];
}

ActionManifest read_root(const Template& root, Findings& findings) {
  ActionManifest manifest{.name = literal_text(root["name"])};
  for (const auto& [name, source] : root["inputs"].entries) {
    ActionInput input{name.value.string(), source["default"]};
    const Template& deprecation = source["deprecationMessage"];
    if (deprecation.present()) input.deprecation_message = deprecation.value.string();
    manifest.inputs.push_back(std::move(input));
  }
  read_runs(root["runs"], manifest, findings);
  if (manifest.kind != ActionManifest::Kind::composite) return manifest;
  manifest.outputs.kind = Template::Kind::mapping;
  for (const auto& [name, source] : root["outputs"].entries) {
    if (source["value"].present()) manifest.outputs.entries.push_back({name, source["value"]});
  }
  return manifest;
}

}  // namespace

Result<ActionManifest> read_action_manifest(std::string_view file, std::string_view text) {
  Findings findings;
  if (const auto yaml = parse_yaml(text, {.max_depth = 100, .allow_anchors = false}, findings)) {
    const auto root = check_schema(*yaml, text, schema::action_file(), Dialect::github, findings);
    auto manifest = read_root(root, findings);
    if (findings.empty()) return manifest;
  }
  return bad_input("{}", render_errors(findings.located(file, text)));
}

}  // namespace gpu_runner
