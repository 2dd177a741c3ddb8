#include "protocol/workflow/calls.hpp"

#include <algorithm>
#include <map>

#include "protocol/workflow/call_check.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A path without a repository is in that of the file which says it.
ActionReference resolve(const ActionReference& uses, const Workflow& caller) {
  if (uses.kind == ActionReference::Kind::remote) return uses;
  ActionReference resolved = caller.source;
  resolved.path = uses.path;
  return resolved;
}

// How much a workflow is with all that it calls.
struct Extent {
  int levels = 1;
  std::size_t jobs = 0;
};

struct CalledFile {
  // Null if it was left out or is faulty.
  std::shared_ptr<const Workflow> workflow;
  Extent extent;
};

class CallLoader {
 public:
  CallLoader(const WorkflowLoader& loader, Dialect dialect) : loader_(loader), dialect_(dialect) {}

  Extent link(Workflow& workflow) {
    Findings findings;
    Extent extent{.jobs = workflow.jobs.size()};
    for (auto& job : workflow.jobs) {
      if (!job.call) continue;
      const auto called = find(resolve(job.call->uses, workflow));
      if (!called) findings.add(job.call->position, called.error().message);
      if (!called || !called->workflow) continue;
      extent.levels = std::max(extent.levels, called->extent.levels + 1);
      extent.jobs += called->extent.jobs;
      if (extent.jobs > max_jobs_with_calls) {
        findings.add(job.call->position,
                     fmt::format("With its calls the workflow has more than the limit of {} jobs",
                                 max_jobs_with_calls));
        extent.jobs = 0;
        break;
      }
      job.call->workflow = called->workflow;
      check_call(workflow, job, dialect_, findings);
    }
    add(findings.located(workflow.file, workflow.text));
    return extent;
  }

  [[nodiscard]] const WorkflowErrors& errors() const { return errors_; }

 private:
  Result<CalledFile> find(const ActionReference& reference) {
    const auto name = to_string(reference);
    if (std::ranges::find(chain_, name) != chain_.end()) {
      return bad_input("Reusable workflows call each other in a cycle: {} -> {}",
                       join(chain_, " -> "), name);
    }
    const auto known = files_.find(name);
    const int below = known != files_.end() && known->second ? known->second->extent.levels : 1;
    if (1 + std::ssize(chain_) + below > max_call_depth) {
      return bad_input("Nested reusable workflow depth exceeded {}.", max_call_depth);
    }
    if (known != files_.end()) return known->second;
    if (files_.size() + chain_.size() >= max_called_workflows) {
      return bad_input("More than the limit of {} different workflows are called",
                       max_called_workflows);
    }
    auto file = load(reference, name);
    files_.emplace(name, file);
    return file;
  }

  Result<CalledFile> load(const ActionReference& reference, const std::string& name) {
    const auto text = loader_(reference);
    if (!text)
      return bad_input("Unable to load the reusable workflow '{}': {}", name, text.error().message);
    if (!*text) return CalledFile{};
    auto workflow = read_workflow(name, **text, dialect_);
    if (!workflow) {
      add(workflow.error());
      return CalledFile{};
    }
    workflow->source = reference;
    chain_.push_back(name);
    const auto extent = link(*workflow);
    chain_.pop_back();
    return CalledFile{std::make_shared<Workflow>(std::move(*workflow)), extent};
  }

  void add(const WorkflowErrors& errors) {
    errors_.insert(errors_.end(), errors.begin(), errors.end());
  }

  const WorkflowLoader& loader_;
  Dialect dialect_;
  std::map<std::string, Result<CalledFile>> files_;
  // The called files that are being linked, outermost first.
  std::vector<std::string> chain_;
  WorkflowErrors errors_;
};

}  // namespace

WorkflowErrors load_called_workflows(Workflow& workflow, const WorkflowLoader& loader,
                                     Dialect dialect) {
  CallLoader calls(loader, dialect);
  calls.link(workflow);
  return calls.errors();
}

}  // namespace gpu_runner
