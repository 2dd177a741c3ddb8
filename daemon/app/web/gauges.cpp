#include "daemon/app/web/gauges.hpp"

#include <algorithm>
#include <map>

#include "daemon/node/history/facts.hpp"

namespace gpu_runner::web {
namespace {

using Counts = std::map<std::string, int>;

// The states in `counts` are told also when nothing is in them.
void write_states(Exposition& text, const Array& things, Counts counts, const Labels& common = {}) {
  for (const Value& thing : things) {
    ++counts[thing["state"].string()];
  }
  for (const auto& [state, count] : counts) {
    Labels labels = common;
    labels.emplace_back("state", state);
    text.add(count, labels);
  }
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

void write_jobs(Exposition& text, const Value& snapshot) {
  text.gauge("jobs", "Jobs that the node has accepted and that have not ended.");
  for (const Value& pool : snapshot["pools"].array()) {
    Array jobs = snapshot["jobs"].array();
    std::erase_if(jobs, [&](const Value& job) { return job["pool"].string() != pool.string(); });
    write_states(text, jobs, {{"waiting", 0}, {"running", 0}}, {{"pool", pool.string()}});
  }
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
  write_gpus(text, snapshot["gpus"].array());
  write_jobs(text, snapshot);
  write_disk(text, state_folder);
  if (naming == Naming::named) write_holders(text, snapshot["gpus"].array(), state_folder);
}

}  // namespace gpu_runner::web
