// Writes Prometheus's text format.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gpu_runner::web {

// Whether metrics may name jobs and repositories.
enum class Naming { anonymous, named };

using Labels = std::vector<std::pair<std::string, std::string>>;

class Exposition {
 public:
  // Each starts a metric, whose name gets "gpu_runner_" before it.
  void gauge(std::string_view name, std::string_view help) { start(name, "gauge", help); }
  void counter(std::string_view name, std::string_view help) { start(name, "counter", help); }
  void histogram(std::string_view name, std::string_view help) { start(name, "histogram", help); }

  // A sample of the last metric. The labels' values may be any text.
  void add(double value, const Labels& labels = {}, std::string_view suffix = "");

  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  void start(std::string_view name, std::string_view type, std::string_view help);

  std::string name_;
  std::string text_;
};

}  // namespace gpu_runner::web
