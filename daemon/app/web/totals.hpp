// The metrics that sum up the jobs which have ended since the daemon's start.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/app/web/exposition.hpp"
#include "daemon/node/history/search.hpp"

namespace gpu_runner::web {

class Histogram {
 public:
  void add(double seconds);
  void write(Exposition& text, const Labels& labels) const;

 private:
  static constexpr std::array bounds{1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 21600, 43200};

  std::array<int, bounds.size()> within_{};
  int count_ = 0;
  double sum_ = 0;
};

// It catches up with the history when it is asked, so it costs nothing until then.
class Totals {
 public:
  explicit Totals(const fs::path& state_folder);

  // For several threads at once. Blocks.
  void write(Exposition& text, const std::vector<std::string>& pools, Naming naming);

 private:
  using Sums = std::map<std::string, double>;

  // A counter that starts at zero shows its first rise to Prometheus.
  struct OfPool {
    Sums results{{"success", 0}, {"failure", 0}, {"cancelled", 0}};
    double gpu_seconds = 0;
    Histogram waits;
    Histogram runs;
  };

  [[nodiscard]] Result<> catch_up();
  void add(const Value& job);
  void write_pools(Exposition& text) const;

  std::mutex mutex_;
  history::Follower follower_;
  std::map<std::string, OfPool> pools_;
  Sums verdicts_;
  Sums hits_;
  Sums misses_;
  Sums gpu_seconds_by_repository_;
};

}  // namespace gpu_runner::web
