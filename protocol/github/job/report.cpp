#include "protocol/github/job/report.hpp"

#include <ctime>

namespace gpu_runner {

std::string_view task_result(Outcome outcome) {
  if (outcome == Outcome::success) return "succeeded";
  if (outcome == Outcome::cancelled) return "canceled";
  return outcome == Outcome::skipped ? "skipped" : "failed";
}

Value encode_outputs(const Object& outputs) {
  Object encoded;
  for (const auto& [name, value] : outputs) {
    encoded.set(name, Object{{"value", value.string()}});
  }
  return encoded;
}

std::string millisecond_time(Timestamp time) {
  std::string text = to_rfc3339(time);
  text.erase(text.size() - 4, 3);
  return text;
}

std::string tick_time(Timestamp time) {
  std::string text = to_rfc3339(time);
  text.insert(text.size() - 1, 1, '0');
  return text;
}

std::optional<Timestamp> parse_service_time(const std::string& text) {
  std::tm parts{};
  if (::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) return std::nullopt;
  const std::time_t seconds = ::timegm(&parts);
  if (seconds <= 0) return std::nullopt;
  return Timestamp(std::chrono::seconds(seconds));
}

}  // namespace gpu_runner
