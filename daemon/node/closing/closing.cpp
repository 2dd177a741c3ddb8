#include "daemon/node/closing/closing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "agent/contract/kept.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/history/history.hpp"
#include "protocol/journal/format.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::closing {
namespace {

// Fewer readings could all fall between a short job's bursts.
bool was_idle(const health::GpuRecord& gpu) {
  constexpr int least_samples = 10;
  return gpu.samples >= least_samples && !gpu.was_used && gpu.faults.empty();
}

std::int64_t mean_busy_percent(const health::GpuRecord& gpu) {
  return std::lround(static_cast<double>(gpu.busy_sum) / gpu.busy_samples);
}

void add_gpu_lines(const health::GpuRecord& gpu, std::vector<std::string>& lines) {
  std::vector<std::string> figures;
  if (gpu.peak_memory) figures.push_back("peak memory " + describe_size(*gpu.peak_memory));
  if (gpu.busy_samples > 0) figures.push_back(fmt::format("{}% busy", mean_busy_percent(gpu)));
  if (!figures.empty()) lines.push_back(fmt::format("GPU {}: {}", gpu.pci, join(figures, ", ")));
  for (const health::Fault& fault : gpu.faults) {
    lines.push_back(fmt::format("##[warning]GPU {} reported: {}", gpu.pci, fault.text));
  }
}

// They also tell the GPUs' errors, and of GPUs that were left idle.
std::vector<std::string> usage_lines(const Evidence& evidence) {
  const JobUsage& usage = evidence.usage;
  std::vector<std::string> lines{fmt::format("Usage: CPU time {:.1f}s", usage.cpu_seconds)};
  if (usage.peak_memory_bytes > 0) {
    lines[0] += ", peak RAM " + describe_size(usage.peak_memory_bytes);
  }
  std::size_t idle = 0;
  for (const health::GpuRecord& gpu : evidence.gpus) {
    add_gpu_lines(gpu, lines);
    idle += was_idle(gpu) ? 1 : 0;
  }
  // A job that failed may not have come to its GPUs.
  if (idle > 0 && evidence.result == Outcome::success) {
    lines.push_back(fmt::format(
        "##[notice]This job left {} of its {} idle. In a smaller pool it would start sooner.", idle,
        counted(evidence.gpus.size(), "GPU")));
  }
  return lines;
}

std::string time_cell(Milliseconds time) {
  return time > Milliseconds(0) ? describe_duration(time) : "-";
}

// The name comes last and on one line, so that it cannot pass for a tag.
std::string step_line(const history::Measurement& measured, std::size_t position) {
  const history::GpuTimes& times = measured.steps[position];
  std::string name = measured.timeline.steps[position].name;
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' ' || c == '\x7f'; }, ' ');
  return fmt::format("{:>7} {:>9} {:>10} {:>7}  {}",
                     describe_duration(measured.time_of_step(position)),
                     measured.knows_use ? time_cell(times.open) : "?",
                     times.open > Milliseconds(0) ? describe_duration(times.first_open) : "-",
                     time_cell(times.waited), name);
}

std::vector<std::string> step_table(const history::EndedRun& run) {
  const history::Measurement& measured = run.measured;
  const int gpus = run.facts.gpu_count;
  if (gpus == 0 || measured.steps.empty()) return {};
  std::vector<std::string> lines{"   TIME  GPU OPEN  OPENED AT  WAITED  STEP"};
  for (std::size_t position = 0; position < measured.steps.size(); ++position) {
    lines.push_back(step_line(measured, position));
  }
  const history::GpuTimes& whole = measured.whole;
  std::string sum = fmt::format("GPU time: {} leased for {}", counted(gpus, "GPU"),
                                describe_duration(whole.leased));
  if (measured.knows_use && whole.leased > Milliseconds(0)) {
    sum += fmt::format(", open for {} ({}%)", describe_duration(whole.open),
                       100 * std::min(whole.open, whole.leased) / whole.leased);
  }
  if (whole.waited > Milliseconds(0)) sum += "; waited " + describe_duration(whole.waited);
  lines.push_back(std::move(sum));
  return lines;
}

std::vector<std::string> cache_lines(const Value& report, const std::optional<Verdict>& verdict) {
  std::vector<std::string> lines;
  for (const Value& cache : report["caches"].array()) {
    const std::int64_t added = cache["added"].integer();
    lines.push_back(fmt::format(
        "Cache {}: {}, {} added{}", cache["name"].string(), counted(cache["hits"].integer(), "hit"),
        added, added > 0 ? " (" + describe_size(cache["added_bytes"].integer()) + ")" : ""));
  }
  for (const std::string& warning : report["warnings"].strings()) {
    lines.push_back("##[warning]" + warning);
  }
  if (report["had_entries"].boolean() && verdict && verdict->kind == Verdict::Kind::job) {
    lines.emplace_back(
        "The job started with kept caches. A re-run with debug logging starts without them.");
  }
  return lines;
}

Value usage_document(const Evidence& evidence, const std::optional<history::EndedRun>& run,
                     const Value& caches) {
  Array gpus;
  for (const health::GpuRecord& gpu : evidence.gpus) {
    Array errors;
    for (const health::Fault& fault : gpu.faults) {
      errors.emplace_back(fault.text);
    }
    gpus.emplace_back(
        Object{{"id", gpu.id},
               {"pci", gpu.pci},
               {"peak_memory_bytes", gpu.peak_memory ? Value(*gpu.peak_memory) : Value()},
               {"busy_percent", gpu.busy_samples > 0 ? Value(mean_busy_percent(gpu)) : Value()},
               {"idle", was_idle(gpu)},
               {"errors", std::move(errors)}});
  }
  const std::uint64_t peak = evidence.usage.peak_memory_bytes;
  Object usage{{"cpu_seconds", evidence.usage.cpu_seconds},
               {"peak_memory_bytes", peak > 0 ? Value(peak) : Value()},
               {"gpus", std::move(gpus)}};
  if (!caches.array().empty()) usage.set("caches", caches);
  if (run) usage.merge(history::describe_gpu_time(*run));
  return usage;
}

constexpr int ending_version = 1;
// For "Complete job" where the agent did not get that far. It sorts after the job's own steps.
constexpr int own_closing_step = 9999;

fs::path ending_file(const JobFolder& folder) {
  return folder.path() / "ending.json";
}

// A full disk may have cut an earlier closing short, which leaves lines after the agent's word.
std::optional<StepsEnded> find_buried_word(JournalReader& reader) {
  constexpr std::uint64_t window = longest_record + mib;
  const std::uint64_t size = reader.offset();
  if (size > window) {
    reader.seek(size - window);
    // This may be the rest of a record, which a log line could fake.
    std::ignore = reader.next();
  } else {
    reader.seek(0);
  }
  std::optional<StepsEnded> last;
  while (auto record = reader.next()) {
    if (auto* word = std::get_if<StepsEnded>(&record->event)) last = std::move(*word);
  }
  return last;
}

// What the agent wrote last. An agent of an earlier release ends with a JobEnded.
std::optional<StepsEnded> last_word(const JobFolder& folder) {
  auto reader = JournalReader::open(folder.journal());
  auto last = reader ? reader->find_last() : std::nullopt;
  if (!last) return std::nullopt;
  if (auto* ending = std::get_if<JobEnded>(&last->event)) return StepsEnded{std::move(*ending)};
  auto* word = std::get_if<StepsEnded>(&last->event);
  return word != nullptr ? std::optional(std::move(*word)) : find_buried_word(*reader);
}

// That of the first try does not count for the second.
std::optional<StepsEnded> agents_word(const JobFolder& folder, int first_step) {
  auto word = last_word(folder);
  return word && word->open_step >= first_step ? word : std::nullopt;
}

int first_step_of(const JobFolder& folder) {
  return folder.read_record().value_or(JobRecord()).is_second_try() ? second_try_steps : 0;
}

// Of some failures only the agent knows that they are the node's, and it then proposes a verdict.
std::string proposed_cause(const StepsEnded& word) {
  const Value& proposed = word.ending.verdict;
  return proposed["kind"].string() == "runner" ? proposed["message"].string() : "";
}

JobUsage usage_of(const JobFolder& folder, const JobCgroup& cgroup, const JobUsage& from_wait) {
  JobUsage usage = measure_usage(cgroup, folder.path());
  if (usage.cpu_seconds <= 0) usage.cpu_seconds = from_wait.cpu_seconds;
  if (usage.peak_memory_bytes == 0) usage.peak_memory_bytes = from_wait.peak_memory_bytes;
  usage.ran_out_of_memory |= from_wait.ran_out_of_memory;
  return usage;
}

Value verdict_document(const Verdict& verdict) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Value() : Value(text); };
  return Object{{"kind", name_of(verdict.kind)},
                {"message", verdict.message},
                {"gpu", or_null(verdict.gpu)},
                {"error", or_null(verdict.error)}};
}

// A failure of the job's own has its error already, so that verdict is only a notice.
void write_verdict(JournalWriter& journal, int step, const Verdict& verdict) {
  const bool own = verdict.kind == Verdict::Kind::job;
  const std::string title = fmt::format("Verdict: {}", title_of(verdict.kind));
  const std::string line =
      fmt::format("##[{}]{}. {}", own ? "notice" : "error", title, verdict.message);
  journal.write(step, LogLine{line});
  journal.write(0, Annotation{.level = own ? Annotation::Level::notice : Annotation::Level::error,
                              .message = verdict.message,
                              .title = title});
}

// The job may yet succeed, so the fault is only a warning.
void write_second_try(JournalWriter& journal, int step, const Verdict& verdict) {
  journal.write(step, LogLine{"##[warning]" + verdict.message});
  journal.write(0, Annotation{.level = Annotation::Level::warning,
                              .message = verdict.message,
                              .title = "Second try after a GPU fault"});
}

struct Closing {
  int first_step = 0;
  std::optional<StepsEnded> word;
  std::optional<history::EndedRun> run;
  Evidence evidence;
  std::optional<Verdict> verdict;
  JobEnded ending;
  Value kept_caches;
};

bool is_gpu_fault(const JobEnded& ending) {
  return ending.verdict["kind"].string() == name_of(Verdict::Kind::gpu_fault);
}

// The lines go into a step, because GitHub shows no others.
Result<> write_closing(const JobFolder& folder, const Circumstances& known,
                       const Closing& closing) {
  TRY_ASSIGN(JournalWriter journal, JournalWriter::append_to(folder.journal()));
  const StepsEnded word = closing.word.value_or(StepsEnded{.conclusion = known.result});
  int step = word.open_step;
  if (step <= 0 && (known.usage || known.lost_allocation)) {
    step = closing.first_step + own_closing_step;
    journal.write(step, StepStarted{"Complete job"});
  }
  if (!closing.word && !(closing.verdict && closing.verdict->message == known.cause)) {
    journal.write(step, LogLine{"##[error]" + known.cause});
    journal.write(0, Annotation{.message = known.cause});
  }
  for (const auto& line : cache_lines(closing.kept_caches, closing.verdict)) {
    journal.write(step, LogLine{line});
  }
  for (const auto& line : closing.run ? step_table(*closing.run) : std::vector<std::string>()) {
    journal.write(step, LogLine{line});
  }
  for (const auto& line :
       known.usage ? usage_lines(closing.evidence) : std::vector<std::string>()) {
    journal.write(step, LogLine{line});
  }
  const bool is_last = !goes_on(known, closing.ending);
  if (closing.verdict)
    (is_last ? write_verdict : write_second_try)(journal, step, *closing.verdict);
  if (is_last && is_gpu_fault(closing.ending) && known.second_try) {
    journal.write(
        step, LogLine{"The job gets no second try: " + known.second_try->error().message + "."});
  }
  if (step > 0) journal.write(step, StepEnded{word.conclusion});
  if (is_last) journal.write(0, closing.ending);
  return journal.flush();
}

// Not synced, like the journal. A file that is cut short reads as none.
Result<> store_ending(const JobFolder& folder, const JobEnded& ending) {
  const Object record{{"format", ending_version},
                      {"result", to_string(ending.result)},
                      {"ended", to_rfc3339(now())},
                      {"verdict", ending.verdict},
                      {"usage", ending.usage}};
  return write_file(ending_file(folder), to_json(record), 0600);
}

}  // namespace

bool goes_on(const Circumstances& known, const JobEnded& ending) {
  return is_gpu_fault(ending) && known.second_try && known.second_try->has_value();
}

JobEnded close_job(const JobFolder& folder, const JobCgroup& cgroup, const Circumstances& known) {
  if (auto closed = read_closed_job(folder)) return std::move(*closed);
  const int first_step = first_step_of(folder);
  Closing closing{.first_step = first_step,
                  .word = agents_word(folder, first_step),
                  .kept_caches = kept::read_report(folder.path())};
  const StepsEnded word = closing.word.value_or(StepsEnded{{known.result}});
  JobEnded& ending = closing.ending = word.ending;
  if ((known.stopped_for_gpu || known.lost_allocation) && ending.result == Outcome::cancelled) {
    ending.result = Outcome::failure;
  }
  closing.evidence = {.result = ending.result,
                      .timed_out = closing.word ? word.timed_out : known.past_time_limit,
                      .reported = closing.word.has_value(),
                      .runner_cause = known.runner_at_fault ? known.cause : "",
                      .proposed_cause = proposed_cause(word),
                      .usage = known.usage ? usage_of(folder, cgroup, *known.usage) : JobUsage(),
                      .gpus = known.gpus};
  closing.evidence.usage.met_full_disk |= word.ending.verdict["kind"].string() == "disk_full";
  closing.verdict = judge(closing.evidence);
  ending.verdict = closing.verdict ? verdict_document(*closing.verdict) : Value();
  if (closing.verdict && goes_on(known, ending)) {
    closing.verdict->message =
        fmt::format("GPU {}: {}. The job runs once more from its start, on other GPUs.",
                    closing.verdict->gpu, closing.verdict->error);
    ending.verdict = verdict_document(*closing.verdict);
  }
  closing.run = history::measure_run(folder, word.steps);
  ending.usage = known.usage
                     ? usage_document(closing.evidence, closing.run, closing.kept_caches["caches"])
                     : Value();
  if (closing.run) {
    Timeline& timeline = closing.run->measured.timeline;
    const JobUsage& usage = closing.evidence.usage;
    timeline.succeeded = ending.result == Outcome::success;
    timeline.cpu_seconds = usage.cpu_seconds;
    timeline.memory_bytes =
        known.working_memory_bytes > 0 ? known.working_memory_bytes : usage.peak_memory_bytes;
    ending.steps = history::describe_steps(closing.run->measured);
    // An official runner that was stopped before a job came has run none.
    if (ending.result != Outcome::skipped) history::remember(folder, *closing.run, ending);
  }
  for (const auto& done : {write_closing(folder, known, closing),
                           goes_on(known, ending) ? Result<>() : store_ending(folder, ending)}) {
    if (!done) log_warning("job {}: {}", folder.id(), done.error().message);
  }
  return ending;
}

JobEnded note_closed_elsewhere(const JobFolder& folder) {
  JobEnded ending = last_word(folder).value_or(StepsEnded()).ending;
  if (const auto run = history::measure_run(folder, {})) history::remember(folder, *run, ending);
  if (const auto stored = store_ending(folder, ending); !stored) {
    log_warning("job {}: {}", folder.id(), stored.error().message);
  }
  return ending;
}

Value read_ending(const JobFolder& folder) {
  const auto text = read_file(ending_file(folder), mib);
  const Value record = text ? parse_json(*text).value_or(Value()) : Value();
  return record["format"].integer() == ending_version ? record : Value();
}

// The journal has the outputs, but it may be damaged, or a full disk may have cut it short.
std::optional<JobEnded> read_closed_job(const JobFolder& folder) {
  const Value stored = read_ending(folder);
  if (stored.is_null()) return std::nullopt;
  JobEnded ending = last_word(folder).value_or(StepsEnded()).ending;
  ending.result = parse_outcome(stored["result"].string()).value_or(Outcome::failure);
  ending.verdict = stored["verdict"];
  ending.usage = stored["usage"];
  return ending;
}

}  // namespace gpu_runner::closing
