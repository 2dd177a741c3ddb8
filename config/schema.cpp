#include "config/schema.hpp"

#include "config/values.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using Check = Result<> (*)(std::string_view);

NumberField number(int& target, int least, int most) {
  return {[&target, least, most](std::int64_t value) -> Result<> {
    if (value < least || value > most) return fail("must be from {} to {}", least, most);
    target = static_cast<int>(value);
    return {};
  }};
}

TextField text(std::string& target, Check check) {
  return {[&target, check](const std::string& value) {
    target = value;
    return check(value);
  }};
}

// The empty string stands for the default.
TextField optional_text(std::string& target, Check check) {
  return {[&target, check](const std::string& value) {
    target = value;
    return value.empty() ? Result<>() : check(value);
  }};
}

ListField list(std::vector<std::string>& target, Check check) {
  return {[&target, check](const std::string& value) {
    target.push_back(value);
    return check(value);
  }};
}

TextField duration(milliseconds& target, milliseconds least, milliseconds most) {
  constexpr std::string_view expected = R"(a duration such as "500ms", "7.5s", "5m" or "1h30m")";
  const auto set = [=, &target](const std::string& value) -> Result<> {
    const auto parsed = parse_duration(value);
    if (!parsed) return fail("must be {}", expected);
    if (*parsed < least || *parsed > most) {
      return fail("must be from {} to {}", format_duration(least), format_duration(most));
    }
    target = *parsed;
    return {};
  };
  return {set, expected};
}

TextField isolation(Isolation& target) {
  constexpr std::string_view expected = R"("auto" or "none")";
  const auto set = [=, &target](const std::string& value) -> Result<> {
    if (value != "auto" && value != "none") return fail("must be {}", expected);
    target = value == "auto" ? Isolation::automatic : Isolation::none;
    return {};
  };
  return {set, expected};
}

MapField variables(std::map<std::string, std::string>& target) {
  return {[&target](const std::string& name, const std::string& value) {
    target[name] = value;
    return check_variable(name, value);
  }};
}

}  // namespace

std::vector<Setting> settings_schema(Settings& settings, PoolSettings& pool) {
  return {
      {"node", "name", optional_text(settings.node.name, check_line)},
      {"node", "labels", list(settings.node.labels, check_label)},
      {"node", "gpus", list(settings.node.gpus, check_label)},
      {"node", "cpu_jobs", number(settings.node.cpu_jobs, 0, 4096)},
      {"node", "kept_jobs", number(settings.node.kept_jobs, 0, 1'000'000)},
      {"node", "driver_timeout", duration(settings.node.driver_timeout, 100ms, 10min)},

      {pool_table, "name", text(pool.name, check_word)},
      {pool_table, "labels", list(pool.labels, check_label)},
      {pool_table, "gpus", number(pool.gpus, 0, 1024)},
      {pool_table, "model", optional_text(pool.model, check_word)},
      {pool_table, "runners", number(pool.runners, 0, 256)},

      {"job", "path", optional_text(settings.job.path, check_line)},
      {"job", "env", variables(settings.job.env)},
      {"job", "stop_grace", duration(settings.job.stop_grace, 0s, 1h)},
      {"job", "cancel_timeout", duration(settings.job.cancel_timeout, 0s, 24h)},
      {"job", "started_hook", optional_text(settings.job.started_hook, check_absolute_path)},
      {"job", "completed_hook", optional_text(settings.job.completed_hook, check_absolute_path)},

      {"sandbox", "isolation", isolation(settings.sandbox.isolation)},
      {"sandbox", "first_uid", number(settings.sandbox.first_uid, 1000, 2'000'000'000)},
      {"sandbox", "uid_count", number(settings.sandbox.uid_count, 2, 65'536)},
      {"sandbox", "expose", list(settings.sandbox.expose, check_absolute_path)},

      {"ccache", "enabled", FlagField{&settings.ccache.enabled}},
      {"ccache", "max_size", text(settings.ccache.max_size, check_size)},

      {"actions", "url", optional_text(settings.actions.url, check_url)},
      {"actions", "node20", optional_text(settings.actions.node20, check_absolute_path)},
      {"actions", "node24", optional_text(settings.actions.node24, check_absolute_path)},
      {"actions", "node_mirror", text(settings.actions.node_mirror, check_url)},

      {"gitea", "poll_interval", duration(settings.gitea.poll_interval, 10ms, 1min)},

      {"github", "protocol_version", text(settings.github.protocol_version, check_version)},
      {"github", "retry_refused", duration(settings.github.retry_refused, 100ms, 24h)},
      {"github", "glance_interval", duration(settings.github.glance_interval, 1s, 24h)},
  };
}

}  // namespace gpu_runner
