#include "daemon/app/web/routes.hpp"

#include <algorithm>
#include <boost/url/parse_query.hpp>
#include <cstdint>
#include <optional>
#include <tuple>

#include "agent/contract/gpu_log.hpp"
#include "daemon/app/web/metrics.hpp"
#include "daemon/node/disk/kept_caches.hpp"
#include "daemon/node/history/facts.hpp"
#include "daemon/node/history/report.hpp"
#include "daemon/state/job_folder.hpp"
#include "protocol/value/json.hpp"
#include "protocol/value/value.hpp"
#include "support/text.hpp"

namespace gpu_runner {

// The files of page/, which are built into the program.
extern const std::string_view page_index_html, page_style_css, page_icon_svg, page_api_js,
    page_app_js, page_gpus_js, page_job_js, page_jobs_js, page_log_js, page_log_text_js,
    page_parts_js, page_sums_js, page_timeline_js, page_preact_preact_mjs;

}  // namespace gpu_runner

namespace gpu_runner::web {
namespace {

std::optional<Reply> page_file(std::string_view path) {
  constexpr std::string_view script = "text/javascript; charset=utf-8";
  const std::tuple<std::string_view, std::string_view, std::string_view> files[] = {
      {"/", page_index_html, "text/html; charset=utf-8"},
      {"/style.css", page_style_css, "text/css; charset=utf-8"},
      {"/icon.svg", page_icon_svg, "image/svg+xml"},
      {"/api.js", page_api_js, script},
      {"/app.js", page_app_js, script},
      {"/gpus.js", page_gpus_js, script},
      {"/job.js", page_job_js, script},
      {"/jobs.js", page_jobs_js, script},
      {"/log.js", page_log_js, script},
      {"/log_text.js", page_log_text_js, script},
      {"/parts.js", page_parts_js, script},
      {"/sums.js", page_sums_js, script},
      {"/timeline.js", page_timeline_js, script},
      {"/preact/preact.mjs", page_preact_preact_mjs, script},
  };
  for (const auto& [name, content, type] : files) {
    if (name == path) return Reply{.body = std::string(content), .type = type};
  }
  return std::nullopt;
}

std::optional<std::string> text_parameter(std::string_view query, const std::string& name) {
  const auto pairs = boost::urls::parse_query(query);
  if (!pairs) return std::nullopt;
  const auto found = pairs->find(name);
  if (found == pairs->end()) return std::nullopt;
  return (*found).value.decode();
}

// Nothing unless it is a number from 0 up.
std::optional<std::int64_t> parameter(std::string_view query, const std::string& name) {
  const auto number = parse_integer(text_parameter(query, name).value_or(""));
  return number >= 0 ? number : std::nullopt;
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
    const JobFolder folder(state_folder / "jobs" / entry["id"].string());
    const auto facts = history::read_facts(folder);
    const GpuLog log = facts && facts->on_demand ? read_gpu_log(folder.path(), now()) : GpuLog();
    Object job = facts ? history::describe(*facts, log.leases) : Object();
    job.merge(entry.object());
    jobs.emplace_back(std::move(job));
  }
  Object status = snapshot.object();
  status.set("jobs", std::move(jobs));
  return status;
}

// As `report --json` with these filters.
Result<Value> report_for_query(const fs::path& state_folder, std::string_view query) {
  if (!boost::urls::parse_query(query)) {
    return bad_input("the query is malformed; write special characters as %XX");
  }
  const auto given = [&](const char* name) { return text_parameter(query, name).value_or(""); };
  history::Filter filter{
      .repository = given("repository"), .name = given("name"), .pool = given("pool")};
  TRY_ASSIGN(filter.since, history::parse_since(given("since")));
  return history::make_report(state_folder, filter, history::all_rows);
}

history::Filter last_minutes(std::int64_t minutes) {
  constexpr std::int64_t month = 44'640;
  return {.since = now() - std::chrono::minutes(std::min(minutes, month)),
          .limit = 2000,
          .lists_steps = false};
}

// Whatever period the page shows. Left out are a job whose log has gone, and a first try that has
// a second.
Result<Value> latest_failures(const fs::path& state_folder) {
  const history::Filter filter{
      .failed = true, .since = now() - std::chrono::days(7), .limit = 100, .lists_steps = false};
  TRY_ASSIGN(const Value found, history::search(state_folder, filter));
  Array jobs = found["jobs"].array();
  std::erase_if(jobs, [&](const Value& job) {
    const auto record = JobFolder(state_folder / "jobs" / job["id"].string()).read_record();
    return !record || (record->is_second_try() && job["try"].integer() != 2);
  });
  return Value(std::move(jobs));
}

}  // namespace

HttpHead head_of(const Reply& reply) {
  // With trusted types and no policy, the browser lets no string become markup.
  constexpr const char* policy =
      "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
      "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types 'none'";
  HttpHead head{.status = reply.status,
                .headers = {{"Content-Type", std::string(reply.type)},
                            {"Content-Security-Policy", policy},
                            {"X-Content-Type-Options", "nosniff"},
                            {"Cross-Origin-Resource-Policy", "same-origin"},
                            {"Referrer-Policy", "no-referrer"},
                            {"Cache-Control", "no-store"},
                            {"Connection", "close"}}};
  if (reply.status == 401) head.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (reply.status == 405) head.headers.emplace_back("Allow", "GET, HEAD");
  return head;
}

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

Reply Routes::data(std::string_view path, std::string_view query, const Value& snapshot) {
  if (path == "/api/status") {
    return json_reply(with_job_facts(steps_.added_to(snapshot), state_folder_));
  }
  if (path == "/api/history") {
    const auto filter = last_minutes(parameter(query, "minutes").value_or(60));
    return json_reply(history::search(state_folder_, filter));
  }
  if (path == "/api/failures") return json_reply(latest_failures(state_folder_));
  if (path == "/api/report") {
    const auto report = report_for_query(state_folder_, query);
    return json_reply(report, !report && report.error().kind == ErrorKind::bad_input ? 400 : 500);
  }
  if (path == "/api/caches") return json_reply(Value(kept::describe_caches(state_folder_)));
  return job_data(path, query);
}

Reply Routes::job_data(std::string_view path, std::string_view query) {
  const std::string id = std::to_string(parameter(query, "job").value_or(0));
  const JobFolder folder(state_folder_ / "jobs" / id);
  const auto from = parameter(query, "from");
  if (path == "/api/job") return json_reply(outlines_.describe(folder), 404);
  if (path == "/api/log") {
    return json_reply(describe_log(folder, from, parameter(query, "before")), 404);
  }
  if (path == "/api/search") {
    const std::string text = text_parameter(query, "text").value_or("");
    if (text.empty()) return {400, "Give the text to look for.\n"};
    return json_reply(search_log(folder, text, from.value_or(0)), 404);
  }
  if (path == "/api/download") {
    auto log = whole_log(folder);
    return log ? Reply{.long_body = std::move(*log)} : Reply{404, log.error().message + "\n"};
  }
  return {404, "There is no such page.\n"};
}

}  // namespace gpu_runner::web
