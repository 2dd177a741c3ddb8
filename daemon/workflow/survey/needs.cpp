#include "daemon/workflow/survey/needs.hpp"

#include <algorithm>
#include <utility>

#include "agent/worker/container/api/image.hpp"
#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int deepest_action = 9;
constexpr std::string_view actions_with_sudo =
    "jlumbroso/free-disk-space easimon/maximize-build-space jimver/cuda-toolkit "
    "awalsh128/cache-apt-pkgs-action pierotofy/set-swap-space";

// The first line from `first` on that holds the text outside a comment, or else `first`.
int line_with(std::string_view file_text, int first, std::string_view wanted) {
  constexpr int longest_script = 1000;
  for (int number = 1; !file_text.empty() && number < first + longest_script; ++number) {
    const std::string_view line = take_line(file_text);
    if (number >= first && contains(line, wanted) && !trim(line).starts_with('#')) return number;
  }
  return first;
}

// An expression such as `cond && 'image'` gives false for none.
std::string named_image(const Value& definition) {
  const Value& image = definition.is_object() ? definition["image"] : definition;
  return image.is_string() ? container::image_of(image) : "";
}

void drop_own_paths(Needs& needs) {
  std::vector<std::string> own;
  for (const Need& need : needs) {
    if (need.kind == NeedKind::own_path) own.push_back(need.subject);
  }
  std::erase_if(needs, [&](const Need& need) {
    const auto holds_it = [&](const std::string& path) { return is_within(need.subject, path); };
    return need.kind == NeedKind::own_path ||
           ((need.kind == NeedKind::folder || need.kind == NeedKind::file) &&
            std::ranges::any_of(own, holds_it));
  });
}

}  // namespace

class NeedFinder::JobReader {
 public:
  explicit JobReader(NeedFinder& finder) : finder_(finder) {}

  Needs read(const Workflow& workflow, const JobDefinition& job, const Bindings& leg) && {
    const File file{finder_.file_of(workflow), workflow.text};
    Bindings known(&leg);
    known.set("runner.os", {"Linux"});
    const Choices containers = choices_of(job.container, known);
    on_host_ = std::ranges::any_of(containers, &std::string::empty, named_image);
    read_container(file, job.container, containers);
    for (const TemplateEntry& service : job.services.entries) {
      read_container(file, service.value, choices_of(service.value, known));
    }
    read_env(file, workflow.env, known);
    read_env(file, job.env, known);
    read_steps(file, job.steps, known, 0);
    if (finder_.steps_left_ <= 0) {
      needs_.insert({NeedKind::unread, "there are too many steps", {file.name, job.position.line}});
    }
    drop_own_paths(needs_);
    return std::move(needs_);
  }

 private:
  struct File {
    const std::string& name;
    const std::string& text;
  };

  // `source` may be a block of many lines.
  void add(const File& file, const Template& source, const Signs& signs) {
    for (const Sign& sign : signs) {
      int line = source.position.line;
      const auto has_it = [&](const Template& each) {
        return contains(each.value.string(), sign.subject);
      };
      if (const auto item = std::ranges::find_if(source.items, has_it);
          item != source.items.end()) {
        line = item->position.line;
      } else if (has_it(source)) {
        const auto [place, is_new] = finder_.lines_.try_emplace({file.name, line, sign.subject});
        const bool is_program = sign.kind == NeedKind::sudo || sign.kind == NeedKind::root;
        if (is_new)
          place->second = line_with(file.text, line, sign.subject + (is_program ? " " : ""));
        line = place->second;
      }
      needs_.insert({sign.kind, sign.subject, {file.name, line}});
    }
  }

  void read_container(const File& file, const Template& source, const Choices& definitions) {
    const auto part = [&](std::string_view key) -> const Template& {
      return source[key].present() ? source[key] : source;
    };
    for (const Value& definition : definitions) {
      const std::string image = named_image(definition);
      if (image.empty()) continue;
      add(file, part("image"), {{NeedKind::engine, ""}, {NeedKind::image, image}});
      for (const auto& [key, value] : definition.object()) {
        add(file, part(key), signs_of_container(key, value));
      }
    }
  }

  void read_env(const File& file, const Template& env, Bindings& known) {
    for (const auto& [key, source] : env.entries) {
      const std::string name = display_text(key);
      Choices values = choices_of(source, known);
      for (const Value& value : on_host_ ? values : Choices()) {
        add(file, source, signs_of_variable(name, value.string()));
      }
      known.set("env." + name, std::move(values));
    }
  }

  void read_steps(const File& file, const std::vector<Step>& steps, const Bindings& outer,
                  int depth) {
    for (const Step& step : steps) {
      if (--finder_.steps_left_ <= 0) return;
      if (!may_hold(step.condition, outer)) continue;
      Bindings known(&outer);
      read_env(file, step.env, known);
      if (step.kind == Step::Kind::run) read_run(file, step, known);
      if (step.kind == Step::Kind::action) read_uses(file, step, known, depth);
    }
  }

  void read_run(const File& file, const Step& step, const Bindings& known) {
    add(file, step.script, signs_of_pod(step.script.value.string()));
    const bool is_shell =
        !matches_any("python* pwsh* powershell* cmd* node*", display_text(step.shell));
    if (!on_host_ || !is_shell) return;
    for (const Value& script : choices_of(step.script, known)) {
      add(file, step.script, finder_.signs_in(script.string()));
    }
  }

  void read_uses(const File& file, const Step& step, const Bindings& known, int depth) {
    const ActionReference& uses = step.uses;
    const auto note = [&](NeedKind kind, const std::string& subject) {
      const std::string& name = uses.repository.empty() ? uses.path : uses.repository;
      const auto [place, is_new] = finder_.lines_.try_emplace({file.name, 0, name});
      if (is_new) place->second = line_with(file.text, 1, name);
      needs_.insert({kind, subject, {file.name, place->second}});
    };
    if (uses.kind == ActionReference::Kind::docker) {
      note(NeedKind::engine, "");
      note(NeedKind::image, uses.path);
    } else if (uses.kind == ActionReference::Kind::remote) {
      if (on_host_ && matches_any(actions_with_sudo, to_lower(uses.repository))) {
        note(NeedKind::sudo, uses.repository);
      }
      // Some projects name their own actions by repository and branch.
      if (!uses.path.starts_with(".github/") || depth == deepest_action) return;
      if (const auto& own = finder_.action_at(uses.path)) read_action(*own, step, known, depth + 1);
    } else if (const auto& action = finder_.action_at(uses.path); !action) {
      note(NeedKind::unread, action.error().message);
    } else if (depth < deepest_action) {
      read_action(*action, step, known, depth + 1);
    }
  }

  void read_action(const LocalAction& action, const Step& step, const Bindings& outer, int depth) {
    Bindings known(&outer);
    known.set("inputs", {Object()});
    for (const ActionInput& input : action.manifest.inputs) {
      const Template& given = step.with[input.name];
      Choices values = choices_of(given.present() ? given : input.default_value, outer);
      // An action's inputs are texts.
      std::ranges::transform(values, values.begin(), to_text);
      known.set("inputs." + input.name, std::move(values));
    }
    read_steps({action.file, action.text}, action.manifest.steps, known, depth);
  }

  NeedFinder& finder_;
  // Whether its steps may run outside a container.
  bool on_host_ = true;
  Needs needs_;
};

std::string to_string(const SourceLine& source) {
  return source.line == 0 ? source.file : fmt::format("{}:{}", source.file, source.line);
}

std::string shown_path(const fs::path& file) {
  std::error_code ignored;
  const fs::path whole = fs::absolute(file, ignored).lexically_normal();
  const fs::path here = fs::current_path(ignored);
  return is_within(whole, here) ? whole.lexically_relative(here) : whole;
}

Needs NeedFinder::needs_of(const Workflow& workflow, const JobDefinition& job,
                           const Bindings& known) {
  return JobReader(*this).read(workflow, job, known);
}

const std::string& NeedFinder::file_of(const Workflow& workflow) {
  const auto [place, is_new] = workflow_files_.try_emplace(workflow.file);
  if (is_new) {
    const std::string& called = workflow.source.path;
    place->second =
        shown_path(called.empty() ? fs::path(workflow.file) : files_.find(called).value_or(called));
  }
  return place->second;
}

const Result<NeedFinder::LocalAction>& NeedFinder::action_at(const std::string& path) {
  const auto read = [&]() -> Result<LocalAction> {
    // A job may have checked the repository out into a folder.
    const auto inner = path.find(".github/");
    for (const fs::path folder : {path, path.substr(inner == std::string::npos ? 0 : inner)}) {
      auto file = files_.find(folder / "action.yml");
      if (!file) file = files_.find(folder / "action.yaml");
      if (!file) continue;
      LocalAction action{.file = shown_path(*file)};
      TRY_ASSIGN(action.text, read_regular_file(*file, mib));
      TRY_ASSIGN(action.manifest, read_action_manifest(action.file, action.text));
      return action;
    }
    return fail("the action ./{} is missing here", path);
  };
  const auto known = actions_.find(path);
  return (known != actions_.end() ? known : actions_.emplace(path, read()).first)->second;
}

const Signs& NeedFinder::signs_in(const std::string& script) {
  const auto [place, is_new] = scripts_.try_emplace(script);
  if (is_new) place->second = signs_of_script(script);
  return place->second;
}

}  // namespace gpu_runner
