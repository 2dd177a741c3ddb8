#include "daemon/app/web/totals.hpp"

#include "daemon/node/closing/verdict.hpp"
#include "daemon/node/history/cache_use.hpp"

namespace gpu_runner::web {
namespace {

Labels with(Labels labels, const std::string& name, const std::string& value) {
  labels.emplace_back(name, value);
  return labels;
}

void write_sums(Exposition& text, const std::string& label,
                const std::map<std::string, double>& sums, const Labels& common = {}) {
  for (const auto& [value, sum] : sums) {
    text.add(sum, with(common, label, value));
  }
}

}  // namespace

void Histogram::add(double seconds) {
  for (std::size_t bucket = 0; bucket < bounds.size(); ++bucket) {
    if (seconds <= bounds[bucket]) ++within_[bucket];
  }
  ++count_;
  sum_ += seconds;
}

void Histogram::write(Exposition& text, const Labels& labels) const {
  for (std::size_t bucket = 0; bucket < bounds.size(); ++bucket) {
    text.add(within_[bucket], with(labels, "le", std::to_string(bounds[bucket])), "_bucket");
  }
  text.add(count_, with(labels, "le", "+Inf"), "_bucket");
  text.add(sum_, labels, "_sum");
  text.add(count_, labels, "_count");
}

Totals::Totals(const fs::path& state_folder) : follower_(state_folder) {
  using Kind = closing::Verdict::Kind;
  for (const Kind kind : {Kind::job, Kind::out_of_memory, Kind::disk_full, Kind::timeout,
                          Kind::gpu_fault, Kind::runner}) {
    verdicts_.emplace(closing::name_of(kind), 0);
  }
  for (const std::string_view cache : history::cache_names) {
    hits_.emplace(cache, 0);
    misses_.emplace(cache, 0);
  }
}

void Totals::write(Exposition& text, const std::vector<std::string>& pools, Naming naming) {
  const std::scoped_lock lock(mutex_);
  for (const auto& pool : pools) {
    pools_[pool];
  }
  text.gauge("history_readable", "0 if the history is damaged, so that no ended job is counted.");
  text.add(catch_up() ? 1 : 0);
  write_pools(text);
  text.counter("verdicts_total", "Failed jobs by whose fault it was.");
  write_sums(text, "verdict", verdicts_);
  text.counter("cache_hits_total", "Cache hits of ended jobs.");
  write_sums(text, "cache", hits_);
  text.counter("cache_misses_total", "Cache misses of ended jobs.");
  write_sums(text, "cache", misses_);
  if (naming == Naming::anonymous) return;
  text.counter("repository_gpu_seconds_total", "Run time of ended jobs times their GPUs.");
  write_sums(text, "repository", gpu_seconds_by_repository_);
}

Result<> Totals::catch_up() {
  for (;;) {
    TRY_ASSIGN(const Array jobs, follower_.next());
    if (jobs.empty()) return {};
    for (const Value& job : jobs) {
      add(job);
    }
  }
}

void Totals::add(const Value& job) {
  OfPool& pool = pools_[job["pool"].string()];
  ++pool.results[job["result"].string()];
  pool.gpu_seconds += job["gpu_seconds"].number();
  pool.waits.add(job["wait_seconds"].number());
  if (job["started"].is_string()) pool.runs.add(job["run_seconds"].number());
  if (job["verdict"].is_object()) ++verdicts_[job["verdict"]["kind"].string()];
  for (const auto& [cache, use] : job["caches"].object()) {
    hits_[cache] += use["hits"].number();
    misses_[cache] += use["misses"].number();
  }
  gpu_seconds_by_repository_[job["repository"].string()] += job["gpu_seconds"].number();
}

void Totals::write_pools(Exposition& text) const {
  text.counter("jobs_ended_total", "Ended jobs by their result.");
  for (const auto& [name, pool] : pools_) {
    write_sums(text, "result", pool.results, {{"pool", name}});
  }
  text.counter("gpu_seconds_total", "Run time of ended jobs times their GPUs.");
  for (const auto& [name, pool] : pools_) {
    text.add(pool.gpu_seconds, {{"pool", name}});
  }
  text.histogram("job_wait_seconds", "How long ended jobs waited on the node for their lease.");
  for (const auto& [name, pool] : pools_) {
    pool.waits.write(text, {{"pool", name}});
  }
  text.histogram("job_run_seconds", "How long ended jobs ran.");
  for (const auto& [name, pool] : pools_) {
    pool.runs.write(text, {{"pool", name}});
  }
}

}  // namespace gpu_runner::web
