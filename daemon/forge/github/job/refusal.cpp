#include "daemon/forge/github/job/refusal.hpp"

namespace gpu_runner {
namespace {

// So that it is reported like any other job.
Result<> follow_journal_of(const Annotation& reason, GitHubReporter& reporter,
                           const fs::path& state_folder) {
  TRY_ASSIGN(const TempFolder folder, TempFolder::make(state_folder));
  TRY_ASSIGN(JournalWriter journal, JournalWriter::create(folder.path() / "journal"));
  const std::string line = "##[error]" + reason.message;
  journal.write(setup_step, LogLine{line});
  journal.write(setup_step, reason);
  TRY(journal.flush());
  return reporter.follow(folder.path() / "journal");
}

}  // namespace

Task<Completion> report_refusal(GitHubReporter& reporter, fs::path state_folder, std::string cause,
                                Outcome result, Patience patience) {
  const Annotation reason{.message = std::move(cause), .line = 1};
  const auto followed = follow_journal_of(reason, reporter, state_folder);
  Completion completion = co_await reporter.finish(result, std::move(patience));
  if (!followed) completion.annotations.push_back(reason);
  co_return completion;
}

}  // namespace gpu_runner
