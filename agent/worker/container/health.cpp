#include "agent/worker/container/health.hpp"

#include <algorithm>

#include "agent/worker/container/api/exec.hpp"
#include "agent/worker/container/api/lifetime.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using namespace std::chrono_literals;
using Nanoseconds = std::chrono::nanoseconds;

// With Docker's defaults.
struct Check {
  std::vector<std::string> command;
  Nanoseconds interval = 30s;
  Nanoseconds timeout = 30s;
  Nanoseconds start_period = 0s;
  Nanoseconds start_interval = 5s;
  std::int64_t retries = 3;
};

void overlay(Check& check, const Value& given) {
  const auto test = given["Test"].strings();
  if (!test.empty()) {
    check.command.assign(test.begin() + 1, test.end());
    if (test.front() == "CMD-SHELL") check.command = {"/bin/sh", "-c", join(check.command, " ")};
  }
  for (const auto& [key, field] : {std::pair{"Interval", &Check::interval},
                                   {"Timeout", &Check::timeout},
                                   {"StartPeriod", &Check::start_period},
                                   {"StartInterval", &Check::start_interval}}) {
    // A year is as good as for ever, and cannot overflow a clock.
    const Nanoseconds value(given[key].integer());
    if (value > 0s) check.*field = std::min<Nanoseconds>(value, std::chrono::years(1));
  }
  if (given["Retries"].integer() > 0) check.retries = given["Retries"].integer();
}

Result<> stay_running_until(const Client& client, const std::string& id, Clock::time_point end) {
  for (;;) {
    const auto details = inspect_container(client, id);
    if (!details) return fail("cannot be watched: {}", details.error().message);
    const Value& state = (*details)["State"];
    if (!state["Running"].boolean() && !state["Restarting"].boolean()) {
      return fail("has ended with exit code {}", state["ExitCode"].integer());
    }
    if (Clock::now() >= end) return {};
    TRY(client.pause(
        std::chrono::ceil<Milliseconds>(std::min<Nanoseconds>(end - Clock::now(), 1s))));
  }
}

Result<> probe(const Client& client, const std::string& id, const Check& check,
               Clock::time_point deadline) {
  const auto end = std::min(deadline + 1s, Clock::now() + check.timeout);
  const auto probed = ask_container(client.until(end), id, check.command);
  if (!probed) return fail("{}", Clock::now() > end ? "it took too long" : probed.error().message);
  if (probed->status != 0)
    return fail("exit code {}. {}", probed->status, trim(utf8_prefix(probed->out, kib)));
  return {};
}

}  // namespace

Result<> wait_until_healthy(const Client& client, const Patient& patient,
                            std::chrono::milliseconds limit) {
  const auto details = inspect_container(client, patient.id);
  if (!details) return fail("cannot be watched: {}", details.error().message);
  Check check;
  overlay(check, (*details)["Config"]["Healthcheck"]);
  overlay(check, patient.options);
  if (check.command.empty()) return {};

  // Never earlier than Docker would: a database may answer once before it restarts.
  const auto deadline = patient.started + limit;
  const auto settled = patient.started + check.start_period;
  std::int64_t failures = 0;
  for (auto last = patient.started;; last = Clock::now()) {
    const auto pause =
        last < settled ? std::min(check.interval, check.start_interval) : check.interval;
    TRY(stay_running_until(client, patient.id, std::min(last + pause, deadline)));
    const auto probed = probe(client, patient.id, check, deadline);
    if (probed) return {};
    if (Clock::now() >= settled && ++failures >= check.retries) {
      return fail("is unhealthy. Its last check: {}", trim(probed.error().message));
    }
    if (Clock::now() >= deadline) {
      return fail("is not healthy after {} (containers.health_timeout). Its last check: {}",
                  describe_duration(limit), trim(probed.error().message));
    }
  }
}

}  // namespace gpu_runner::container
