#include "daemon/workflow/plan/skips.hpp"

namespace gpu_runner {
namespace {

class SkipFinder {
 public:
  explicit SkipFinder(const PlanFrame& at)
      : at_(at), scope_(condition_scope(job_scope(at.frame, Object()), Upstream())) {}

  struct Finding {
    std::string reason;
    // A skipped job among those that it needs, directly or not, or itself.
    std::string skipped_job;
  };

  const Finding& of(const JobDefinition& job) {
    if (const auto known = findings_.find(job.key); known != findings_.end()) return known->second;
    Finding finding;
    for (const auto& key : job.needs) {
      const JobDefinition* need = at_.frame.workflow->find_job(key);
      if (need != nullptr && finding.skipped_job.empty()) {
        finding.skipped_job = of(*need).skipped_job;
      }
    }
    finding.reason = reason_for(job, finding.skipped_job);
    if (!finding.reason.empty()) finding.skipped_job = job.key;
    return findings_[job.key] = std::move(finding);
  }

 private:
  std::string reason_for(const JobDefinition& job, const std::string& skipped_need) const {
    if (at_.unknowns.read_by(expression_template(job.condition), scope_)) return "";
    const auto runs = [&](Upstream upstream) {
      return should_run(at_.frame, job, scope_, upstream).value_or(true);
    };
    if (runs({.all_succeeded = skipped_need.empty()})) return "";
    if (runs({})) return fmt::format("would be skipped, as '{}' is", skipped_need);
    if (runs({.all_succeeded = false, .any_failed = true})) {
      return "would be skipped unless a job that it needs fails";
    }
    return fmt::format("would be skipped: its 'if' is false for this {} event",
                       scope_.contexts["github"]["event_name"].string());
  }

  const PlanFrame& at_;
  Scope scope_;
  std::map<std::string, Finding> findings_;
};

}  // namespace

std::map<std::string, std::string> find_skips(const PlanFrame& at) {
  SkipFinder finder(at);
  std::map<std::string, std::string> reasons;
  for (const auto& job : at.frame.workflow->jobs) {
    reasons[job.key] = finder.of(job).reason;
  }
  return reasons;
}

}  // namespace gpu_runner
