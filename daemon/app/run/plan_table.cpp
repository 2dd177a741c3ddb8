#include "daemon/app/run/plan_table.hpp"

#include <algorithm>

#include "daemon/app/text_width.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Texts = std::vector<std::string>;

constexpr std::size_t widest_cell = 48;

// `callers` holds the name prefix of each call around the row before.
std::string indented_name(const PlannedJob& job, Texts& callers) {
  const std::size_t depth = std::ranges::count(job.id, '/');
  callers.resize(depth);
  std::string_view name = job.name;
  if (depth > 0 && name.starts_with(callers.back())) name.remove_prefix(callers.back().size());
  callers.push_back(job.name + " / ");
  return std::string(2 * depth, ' ') + shortened(name, widest_cell);
}

std::string target_of(const PlannedJob& job) {
  if (job.calls.empty()) return shortened(join(job.labels, ", "), widest_cell);
  const std::string path = job.calls.substr(0, job.calls.find('@'));
  return shortened("calls " + path.substr(path.rfind('/') + 1), widest_cell);
}

std::string note_marks(const PlannedJob& job, Texts& notes) {
  Texts reasons = job.reasons;
  reasons.insert(reasons.end(), job.daemon_notes.begin(), job.daemon_notes.end());
  Texts marks;
  for (const auto& reason : reasons) {
    auto note = std::ranges::find(notes, reason);
    if (note == notes.end()) note = notes.insert(note, reason);
    marks.push_back(fmt::format("[{}]", note - notes.begin() + 1));
  }
  return join(marks, " ");
}

}  // namespace

void print_plan_table(const Terminal& terminal, const std::vector<PlannedJob>& plan) {
  Texts callers;
  Texts notes;
  std::vector<Texts> rows{{"JOB", "RUNS ON", "POOL", "GPUS", "NOTES"}};
  for (const auto& job : plan) {
    const bool routed = job.pool != nullptr;
    const std::string none = job.calls.empty() ? "-" : "";
    rows.push_back({terminal.sanitized(indented_name(job, callers)),
                    terminal.sanitized(target_of(job)),
                    routed ? terminal.styled(Style::green, job.pool->name) : none,
                    routed ? std::to_string(job.pool->gpus) : none, note_marks(job, notes)});
  }
  if (notes.empty()) rows.front().pop_back();
  terminal.print_table(rows);
  if (!notes.empty()) terminal.print_line("");
  for (std::size_t index = 0; index < notes.size(); ++index) {
    terminal.print_line(fmt::format("[{}] {}", index + 1, terminal.sanitized(notes[index])));
  }
}

}  // namespace gpu_runner
