#include "daemon/app/web/routes.hpp"

#include <algorithm>

#include "daemon/app/web/gauges.hpp"
#include "daemon/app/web/log_piece.hpp"
#include "daemon/app/web/page.hpp"
#include "daemon/node/history/facts.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::web {
namespace {

// Every parameter is a number from 0 up.
std::optional<std::int64_t> parameter(std::string_view query, const std::string& name) {
  for (const std::string& pair : split(query, '&')) {
    if (!pair.starts_with(name + "=")) continue;
    const auto number = parse_integer(pair.substr(name.size() + 1));
    if (number && *number >= 0) return number;
  }
  return std::nullopt;
}

Reply json_reply(const Result<Value>& document, int failure_status = 500) {
  if (!document) return {failure_status, document.error().message + "\n"};
  return {.body = to_json(*document), .type = "application/json"};
}

Reply readiness(const Value& snapshot) {
  const std::string obstacle = obstacle_to_jobs(snapshot);
  return obstacle.empty() ? Reply{200, "ready\n"} : Reply{503, obstacle + "\n"};
}

Value with_job_facts(const Value& snapshot, const fs::path& state_folder) {
  Array jobs;
  for (const Value& entry : snapshot["jobs"].array()) {
    const auto facts = history::read_facts(JobFolder(state_folder / "jobs" / entry["id"].string()));
    Object job = facts ? history::describe(*facts) : Object();
    job.merge(entry.object());
    jobs.emplace_back(std::move(job));
  }
  Object status = snapshot.object();
  status.set("jobs", std::move(jobs));
  return status;
}

history::Filter last_minutes(std::int64_t minutes) {
  constexpr std::int64_t month = 44'640;
  return {.since = now() - std::chrono::minutes(std::min(minutes, month)), .limit = 2000};
}

}  // namespace

Reply Routes::answer(const HttpHead& request, const Value& snapshot) {
  const Clearance clearance = access_.judge(request);
  if (clearance == Clearance::none) return {421, "This host name is not in web.hosts.\n"};
  if (request.method != "GET" && request.method != "HEAD") return {405, "This is read-only.\n"};
  const std::string_view target = request.target;
  const std::string_view path = target.substr(0, target.find('?'));
  if (path == "/healthz") return {200, "ok\n"};
  if (path == "/readyz") return readiness(snapshot);
  if (auto file = page_file(path)) return std::move(*file);
  if (path == "/metrics" && clearance != Clearance::stranger) {
    return metrics(snapshot, clearance == Clearance::trusted ? Naming::named : Naming::anonymous);
  }
  if (clearance != Clearance::trusted) {
    return {401, "This needs the token, which 'gpu-runner web' prints on the node.\n"};
  }
  return data(path, target.substr(std::min(path.size() + 1, target.size())), snapshot);
}

Reply Routes::metrics(const Value& snapshot, Naming naming) {
  Exposition text;
  write_gauges(text, snapshot, state_folder_, naming);
  totals_.write(text, snapshot["pools"].strings(), naming);
  return {.body = text.take(), .type = "text/plain; version=0.0.4; charset=utf-8"};
}

Reply Routes::data(std::string_view path, std::string_view query, const Value& snapshot) const {
  if (path == "/api/status") return json_reply(with_job_facts(snapshot, state_folder_));
  if (path == "/api/history") {
    const auto filter = last_minutes(parameter(query, "minutes").value_or(60));
    return json_reply(history::search(state_folder_, filter));
  }
  if (path == "/api/log") {
    const std::string id = std::to_string(parameter(query, "job").value_or(0));
    const JobFolder folder(state_folder_ / "jobs" / id);
    return json_reply(read_log_piece(folder, parameter(query, "offset")), 404);
  }
  return {404, "There is no such page.\n"};
}

}  // namespace gpu_runner::web
