#include "daemon/node/history/facts.hpp"

#include "daemon/loop/log.hpp"
#include "daemon/state/state_folder.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::history {
namespace {

constexpr int facts_version = 1;

std::string clipped(std::string_view text) {
  constexpr std::size_t longest = 200;
  return repair_utf8(utf8_prefix(text, longest));
}

Timestamp time_of(const Value& microseconds) {
  return Timestamp(std::chrono::microseconds(microseconds.integer()));
}

Result<> write_facts(const JobFolder& folder, const Facts& facts) {
  Object stored = describe(facts);
  stored.set("accepted", facts.accepted.time_since_epoch().count());
  if (facts.started) stored.set("started", facts.started->time_since_epoch().count());
  return store_document(folder.path() / "facts.json", facts_version, std::move(stored));
}

void store(const JobFolder& folder, const Facts& facts) {
  const auto written = write_facts(folder, facts);
  if (!written) log_warning("the history of job {}: {}", folder.id(), written.error().message);
}

}  // namespace

void note_accepted(const JobFolder& folder, const Job& job, const std::string& pool) {
  const Value& github = job.contexts["github"];
  store(folder, {.name = clipped(job.name),
                 .repository = clipped(github["repository"].string()),
                 .workflow = clipped(github["workflow"].string()),
                 .pool = pool,
                 .accepted = now()});
}

void note_started(const JobFolder& folder, const std::vector<Gpu>& gpus) {
  auto facts = read_facts(folder);
  if (!facts) return;
  facts->started = now();
  for (const Gpu& gpu : gpus) {
    facts->gpus.push_back(gpu.pci);
    facts->gpu_ids.push_back(gpu.id);
  }
  store(folder, *facts);
}

std::optional<Facts> read_facts(const JobFolder& folder) {
  const Value stored =
      parse_json(read_file(folder.path() / "facts.json", mib).value_or("")).value_or(Value());
  if (stored["format"].integer() != facts_version) return std::nullopt;
  Facts facts{.name = stored["name"].string(),
              .repository = stored["repository"].string(),
              .workflow = stored["workflow"].string(),
              .pool = stored["pool"].string(),
              .accepted = time_of(stored["accepted"]),
              .gpus = stored["gpus"].strings(),
              .gpu_ids = stored["gpu_ids"].strings()};
  if (stored["started"].is_number()) facts.started = time_of(stored["started"]);
  return facts;
}

Object describe(const Facts& facts) {
  return {{"name", facts.name},
          {"repository", facts.repository},
          {"workflow", facts.workflow},
          {"pool", facts.pool},
          {"gpus", facts.gpus},
          {"gpu_ids", facts.gpu_ids},
          {"accepted", to_rfc3339(facts.accepted)},
          {"started", facts.started ? Value(to_rfc3339(*facts.started)) : Value()}};
}

}  // namespace gpu_runner::history
