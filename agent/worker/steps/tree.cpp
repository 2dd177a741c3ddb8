#include "agent/worker/steps/tree.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int deepest_composite = 9;

bool is_composite(const StepNode& node) {
  return node.action && node.action->manifest.kind == ActionManifest::Kind::composite;
}

std::string first_line(std::string_view text) {
  const auto trimmed = trim(text);
  return std::string(trimmed.substr(0, trimmed.find_first_of("\r\n")));
}

std::string text_of(const Template& source, const Scope& scope) {
  return evaluate_text(source, scope).value_or(display_text(source));
}

std::string default_name(const Step& step, const Scope& scope) {
  switch (step.kind) {
    case Step::Kind::run:
      return "Run " + first_line(text_of(step.script, scope));
    case Step::Kind::action:
      return "Run " + to_string(step.uses);
    case Step::Kind::wait:
      return "Wait for " + join(step.targets, ", ");
    case Step::Kind::wait_all:
      return "Wait for all background steps";
    case Step::Kind::cancel:
      return "Cancel " + join(step.targets, ", ");
  }
  return {};
}

}  // namespace

StepList make_step_list(const std::vector<Step>& steps) {
  StepList list;
  for (const auto& step : steps) {
    list.nodes.push_back(std::make_unique<StepNode>(StepNode{.step = step}));
  }
  return list;
}

Result<> load_action(StepNode& node, const Nesting& nesting, ActionLibrary& library,
                     const Fetching& fetching) {
  TRY_ASSIGN(node.action, library.load(node.step.uses, nesting.action, fetching));
  if (!is_composite(node)) return {};
  if (nesting.depth >= deepest_composite) {
    return fail("Composite action depth exceeded max depth {}; check whether {} uses itself.",
                deepest_composite, to_string(node.step.uses));
  }
  node.children = make_step_list(node.action->manifest.steps);
  const Nesting inner{nesting.depth + 1, node.action->is_remote() ? node.action.get() : nullptr};
  return load_remote_actions(node.children, inner, library, fetching);
}

Result<> load_remote_actions(StepList& list, const Nesting& nesting, ActionLibrary& library,
                             const Fetching& fetching) {
  for (const auto& node : list.nodes) {
    if (node->step.kind != Step::Kind::action) continue;
    if (node->step.uses.kind == ActionReference::Kind::local) continue;
    TRY(load_action(*node, nesting, library, fetching));
  }
  return {};
}

bool has_stage(const StepNode& node, Stage stage) {
  if (stage == Stage::main) return true;
  if (!node.action) return false;
  if (!is_composite(node)) {
    const ActionManifest& manifest = node.action->manifest;
    if (stage == Stage::pre) return !manifest.pre.empty();
    return node.action->is_native_checkout || !manifest.post.empty();
  }
  if (stage == Stage::post) return !node.children.posts.empty();
  return std::ranges::any_of(node.children.nodes,
                             [](const auto& child) { return has_stage(*child, Stage::pre); });
}

std::string condition_of(const StepNode& node, Stage stage) {
  if (stage == Stage::main || !node.action) return node.step.condition;
  const ActionManifest& manifest = node.action->manifest;
  return stage == Stage::pre ? manifest.pre_condition : manifest.post_condition;
}

std::string name_of(const StepNode& node, Stage stage, const Scope& scope) {
  std::string name = text_of(node.step.name, scope);
  if (trim(name).empty()) name = default_name(node.step, scope);
  if (stage == Stage::main || !node.hook.empty() || node.task) return name;
  return (stage == Stage::pre ? "Pre " : "Post ") + name;
}

}  // namespace gpu_runner
