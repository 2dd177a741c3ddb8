#include "tests/bench/simulation/workload.hpp"

#include <array>
#include <cmath>
#include <random>

namespace simulation {
namespace {

struct Size {
  int gpus;
  // Of 40, which all come equally often.
  std::size_t names;
  double least_minutes;
  double most_minutes;
};
constexpr auto sizes =
    std::to_array<Size>({{1, 22, 2, 30}, {2, 10, 5, 40}, {4, 6, 10, 60}, {8, 2, 15, 60}});

constexpr double spread = 0.15;
constexpr double failing = 0.10;
constexpr double hanging = 0.01;
constexpr double hang_factor = 3;
constexpr double never_seen = 0.05;

struct Name {
  int gpus;
  double minutes;
};

Duration from_minutes(double minutes) {
  return std::chrono::ceil<Duration>(std::chrono::duration<double, std::ratio<60>>(minutes));
}

std::vector<Name> make_names(std::mt19937& random, int largest) {
  std::uniform_real_distribution<> uniform;
  std::vector<Name> names;
  for (const Size& size : sizes) {
    for (std::size_t n = 0; n < size.names && size.gpus <= largest; ++n) {
      const double range = size.most_minutes / size.least_minutes;
      names.push_back({size.gpus, size.least_minutes * std::pow(range, uniform(random))});
    }
  }
  return names;
}

}  // namespace

std::vector<Job> make_workload(unsigned seed, std::size_t count, int largest, double load) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<> uniform;
  std::lognormal_distribution<> noise(0, spread);
  const auto names = make_names(random, largest);
  std::vector<Job> jobs;
  double gpu_minutes = 0;
  while (jobs.size() < count) {
    const std::size_t name = random() % names.size();
    const double fate = uniform(random);
    double minutes = names[name].minutes * noise(random);
    if (fate < failing) minutes *= uniform(random);
    if (fate > 1 - hanging) minutes *= hang_factor;
    gpu_minutes += minutes * names[name].gpus;
    jobs.push_back({.name = uniform(random) < never_seen ? names.size() + jobs.size() : name,
                    .gpus = names[name].gpus,
                    .run = from_minutes(minutes),
                    .fails = fate < failing || fate > 1 - hanging});
  }
  std::exponential_distribution<> gap(static_cast<double>(count) * load * node_gpus / gpu_minutes);
  Duration time{};
  for (Job& job : jobs) {
    time += from_minutes(gap(random));
    job.arrival = time;
  }
  return jobs;
}

}  // namespace simulation
