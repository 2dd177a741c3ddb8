#include "daemon/app/web/metrics.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/node/closing/verdict.hpp"
#include "daemon/node/history/facts.hpp"
#include "support/text.hpp"

namespace gpu_runner::web {
namespace {

// The format can escape no control character but the line feed.
std::string escaped(std::string_view value) {
  std::string text;
  for (const char c : repair_utf8(value)) {
    if (c == '\\' || c == '"' || c == '\n') {
      text += '\\';
      text += c == '\n' ? 'n' : c;
    } else {
      text += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return text;
}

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

using Counts = std::map<std::string, int>;

// The states in `counts` are told also when nothing is in them.
void write_states(Exposition& text, const Array& things, Counts counts, const Labels& common = {},
                  const std::string& field = "state") {
  for (const Value& thing : things) {
    if (thing[field].is_string()) ++counts[thing[field].string()];
  }
  for (const auto& [state, count] : counts) {
    text.add(count, with(common, field, state));
  }
}

double sum_of(const Array& things, std::string_view field) {
  double sum = 0;
  for (const Value& thing : things) {
    sum += thing[field].number();
  }
  return sum;
}

Labels labels_of(const Value& gpu) {
  return {
      {"gpu", gpu["id"].string()}, {"pci", gpu["pci"].string()}, {"model", gpu["model"].string()}};
}

void write_readings(Exposition& text, const Array& gpus, std::string_view field, double unit = 1) {
  for (const Value& gpu : gpus) {
    if (gpu[field].is_number()) text.add(gpu[field].number() / unit, labels_of(gpu));
  }
}

void write_gpus(Exposition& text, const Array& gpus) {
  const Counts states{{"free", 0},     {"leased", 0},  {"held", 0},        {"clearing", 0},
                      {"draining", 0}, {"drained", 0}, {"unreachable", 0}, {"quarantined", 0}};
  text.gauge("gpu_state", "1 for the state that the GPU is in.");
  for (const Value& gpu : gpus) {
    write_states(text, Array(1, gpu), states, labels_of(gpu));
  }
  text.gauge("gpu_busy_ratio", "How busy the GPU was at its last reading.");
  write_readings(text, gpus, "busy_percent", 100);
  text.gauge("gpu_memory_used_bytes", "GPU memory in use at the last reading.");
  write_readings(text, gpus, "used_memory_bytes");
  text.gauge("gpu_memory_bytes", "The size of the GPU's memory.");
  write_readings(text, gpus, "memory_bytes");
}

void write_github_runners(Exposition& text, const Array& forges) {
  std::map<Labels, int> counts;
  int warnings = 0;
  for (const Value& forge : forges) {
    const Value& runner = forge["runner"];
    if (runner.is_null()) continue;
    ++counts[{{"runner", runner["kind"].string()},
              {"version", runner["version"].string()},
              {"reason", runner["reason"].string()},
              {"lost", join(runner["lost"].strings(), ",")}}];
    warnings += runner["warning"].is_string() ? 1 : 0;
  }
  if (counts.empty()) return;
  text.gauge("github_runners", "Registrations with GitHub by whose runner takes their jobs.");
  for (const auto& [labels, count] : counts) {
    text.add(count, labels);
  }
  text.gauge("github_version_warnings", "Those for which `status` warns of the reported version.");
  text.add(warnings);
}

void write_jobs(Exposition& text, const Value& snapshot) {
  const auto write_by = [&](const std::string& field, const Counts& counts) {
    for (const Value& pool : snapshot["pools"].array()) {
      Array jobs = snapshot["jobs"].array();
      std::erase_if(jobs, [&](const Value& job) { return job["pool"].string() != pool.string(); });
      write_states(text, jobs, counts, {{"pool", pool.string()}}, field);
    }
  };
  text.gauge("jobs", "Jobs that the node has accepted and that have not ended.");
  write_by("state", {{"waiting", 0}, {"running", 0}});
  text.gauge("gpu_jobs", "Jobs of pools with GPUs, by whether they have them.");
  write_by("phase",
           {{"pulling_images", 0}, {"preparing", 0}, {"waiting_for_gpus", 0}, {"on_gpus", 0}});
}

void write_holders(Exposition& text, const Array& gpus, const fs::path& state_folder) {
  text.gauge("gpu_holder_info", "The job that has the GPU.");
  for (const Value& gpu : gpus) {
    const std::string& id = gpu["job"].string();
    if (id.empty()) continue;
    const auto facts = history::read_facts(JobFolder(state_folder / "jobs" / id));
    if (!facts) continue;
    Labels labels = labels_of(gpu);
    labels.emplace_back("name", facts->name);
    labels.emplace_back("repository", facts->repository);
    text.add(1, labels);
  }
}

void write_disk(Exposition& text, const fs::path& state_folder) {
  std::error_code error;
  const fs::space_info space = fs::space(state_folder, error);
  if (error) return;
  text.gauge("disk_free_bytes", "Free space on the state folder's file system.");
  text.add(static_cast<double>(space.available));
  text.gauge("disk_size_bytes", "The size of the state folder's file system.");
  text.add(static_cast<double>(space.capacity));
}

}  // namespace

void Exposition::start(std::string_view name, std::string_view type, std::string_view help) {
  name_ = fmt::format("gpu_runner_{}", name);
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
}

void Exposition::add(double value, const Labels& labels, std::string_view suffix) {
  std::vector<std::string> pairs;
  for (const auto& [name, text] : labels) {
    pairs.push_back(fmt::format("{}=\"{}\"", name, escaped(text)));
  }
  const std::string braced = pairs.empty() ? "" : "{" + join(pairs, ",") + "}";
  text_ += fmt::format("{}{}{} {}\n", name_, suffix, braced, value);
}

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
  text.counter("repository_gpu_seconds_total", "GPU time that ended jobs leased.");
  write_sums(text, "repository", gpu_seconds_by_repository_);
  text.counter("repository_gpu_used_seconds_total", "GPU time in which they had the driver open.");
  write_sums(text, "repository", gpu_used_seconds_by_repository_);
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
  const Value& used = job["gpu_used_seconds"];
  pool.gpu_used_seconds += used.number();
  if (used.is_number()) pool.gpu_idle_seconds += job["gpu_seconds"].number() - used.number();
  pool.gpu_wait_seconds += job["gpu_wait_seconds"].number();
  pool.waits.add(job["wait_seconds"].number());
  if (job["started"].is_string()) pool.runs.add(job["run_seconds"].number());
  if (job["verdict"].is_object()) ++verdicts_[job["verdict"]["kind"].string()];
  for (const auto& [cache, use] : job["caches"].object()) {
    hits_[cache] += use["hits"].number();
    misses_[cache] += use["misses"].number();
  }
  gpu_seconds_by_repository_[job["repository"].string()] += job["gpu_seconds"].number();
  gpu_used_seconds_by_repository_[job["repository"].string()] += used.number();
}

void Totals::write_pools(Exposition& text) const {
  text.counter("jobs_ended_total", "Ended jobs by their result.");
  for (const auto& [name, pool] : pools_) {
    write_sums(text, "result", pool.results, {{"pool", name}});
  }
  const auto count = [&](std::string_view metric, double OfPool::* sum, std::string_view help) {
    text.counter(metric, help);
    for (const auto& [name, pool] : pools_) {
      text.add(pool.*sum, {{"pool", name}});
    }
  };
  count("gpu_seconds_total", &OfPool::gpu_seconds, "GPU time that ended jobs leased.");
  count("gpu_used_seconds_total", &OfPool::gpu_used_seconds,
        "GPU time in which ended jobs had the driver open.");
  count("gpu_idle_seconds_total", &OfPool::gpu_idle_seconds,
        "GPU time that measured jobs leased and did not use.");
  count("gpu_wait_seconds_total", &OfPool::gpu_wait_seconds,
        "How long ended jobs waited for GPUs after their start.");
  text.histogram("job_wait_seconds", "How long ended jobs waited for their start.");
  for (const auto& [name, pool] : pools_) {
    pool.waits.write(text, {{"pool", name}});
  }
  text.histogram("job_run_seconds", "How long ended jobs ran.");
  for (const auto& [name, pool] : pools_) {
    pool.runs.write(text, {{"pool", name}});
  }
}

std::string obstacle_to_jobs(const Value& snapshot) {
  const std::string& state = snapshot["state"].string();
  if (state != "running") return state;
  if (!snapshot["drained"].is_null()) return "drained";
  if (snapshot["paused"].is_string()) return "paused";
  const auto is_online = [](const Value& forge) { return forge["state"].string() == "online"; };
  return std::ranges::any_of(snapshot["forges"].array(), is_online) ? "" : "no forge is online";
}

void write_gauges(Exposition& text, const Value& snapshot, const fs::path& state_folder,
                  Naming naming) {
  text.gauge("build_info", "The release of gpu-runner.");
  text.add(1, {{"version", snapshot["version"].string()}});
  text.gauge("ready", "1 while the node takes jobs, as /readyz says.");
  text.add(obstacle_to_jobs(snapshot).empty() ? 1 : 0);
  text.gauge("drained", "1 while the operator has drained the whole node.");
  text.add(snapshot["drained"].is_null() ? 0 : 1);
  text.gauge("forges", "Registrations by the state of their connection.");
  write_states(text, snapshot["forges"].array(),
               {{"connecting", 0}, {"online", 0}, {"offline", 0}, {"refused", 0}});
  text.counter("lost_jobs_total", "Jobs that may have been lost on their way from a forge.");
  text.add(sum_of(snapshot["forges"].array(), "lost_jobs"));
  text.gauge("phantom_jobs", "Jobs that a forge counts as waiting here, but gives to no runner.");
  text.add(sum_of(snapshot["forges"].array(), "phantom_jobs"));
  write_github_runners(text, snapshot["forges"].array());
  write_gpus(text, snapshot["gpus"].array());
  write_jobs(text, snapshot);
  write_disk(text, state_folder);
  if (naming == Naming::named) write_holders(text, snapshot["gpus"].array(), state_folder);
}

}  // namespace gpu_runner::web
