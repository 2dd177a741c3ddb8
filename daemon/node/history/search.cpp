// search(), and the summaries that it reads.
#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <utility>

#include "daemon/node/history/history.hpp"
#include "daemon/node/history/summaries.hpp"

namespace gpu_runner::history {
namespace {

void pack_job(Packer& packer, const Value& record) {
  packer.text(record["result"].string());
  packer.text(record["verdict"]["kind"].string());
  std::vector<std::string> gpus = record["gpus"].strings();
  for (const Value& id : record["gpu_ids"].array()) {
    gpus.push_back(id.string());
  }
  packer.number(std::ssize(gpus));
  for (const std::string& gpu : gpus) {
    packer.text(gpu);
  }
  packer.number(record["gpu_used_seconds"].is_number() ? 1 : 0);
  for (const char* field : {"gpu_seconds", "gpu_used_seconds", "gpu_wait_seconds", "cpu_seconds"}) {
    packer.real(record[field].number());
  }
  for (const std::string_view cache : cache_names) {
    packer.number(record["caches"][cache]["hits"].integer());
    packer.number(record["caches"][cache]["misses"].integer());
  }
}

// Of one job, or of all of a repository.
struct JobSums {
  std::int64_t jobs = 0;
  std::int64_t failures = 0;
  std::int64_t measured_jobs = 0;
  double gpu_seconds = 0;
  double gpu_used_seconds = 0;
  double gpu_wait_seconds = 0;
  double cpu_seconds = 0;

  void add(const JobSums& more) {
    jobs += more.jobs;
    failures += more.failures;
    measured_jobs += more.measured_jobs;
    gpu_seconds += more.gpu_seconds;
    gpu_used_seconds += more.gpu_used_seconds;
    gpu_wait_seconds += more.gpu_wait_seconds;
    cpu_seconds += more.cpu_seconds;
  }
};

Value describe_repository(const std::string& repository, const JobSums& sums) {
  constexpr double hour = 3600;
  return Object{
      {"repository", repository},
      {"jobs", sums.jobs},
      {"failures", sums.failures},
      {"gpu_hours", sums.gpu_seconds / hour},
      {"gpu_used_hours", sums.measured_jobs > 0 ? Value(sums.gpu_used_seconds / hour) : Value()},
      {"gpu_wait_hours", sums.gpu_wait_seconds / hour},
      {"cpu_hours", sums.cpu_seconds / hour}};
}

// The sums of the jobs that pass a filter, and which of them are the newest.
class Matches {
 public:
  explicit Matches(const Filter& filter) : filter_(filter) {}

  void add_next_of(Summary& summary) {
    Unpacker& values = summary.values;
    const JobHead head = summary.read_head();
    const std::string_view result = values.text();
    const std::string_view verdict = values.text();
    bool had_gpu = filter_.gpu.empty();
    for (std::int64_t left = values.number(); left > 0; --left) {
      const std::string_view gpu = values.text();
      had_gpu = had_gpu || gpu == filter_.gpu;
    }
    const JobSums sums{.jobs = 1,
                       .failures = result == "failure" ? 1 : 0,
                       .measured_jobs = values.number(),
                       .gpu_seconds = values.real(),
                       .gpu_used_seconds = values.real(),
                       .gpu_wait_seconds = values.real(),
                       .cpu_seconds = values.real()};
    const bool passes = had_gpu && (filter_.result.empty() || result == filter_.result) &&
                        (filter_.verdict.empty() || verdict == filter_.verdict) &&
                        (!filter_.failed || result == "failure" || !verdict.empty()) &&
                        summary.passes(head, filter_);
    for (std::int64_t& sum : cache_counts_) {
      const std::int64_t count = values.number();
      if (passes) sum += count;
    }
    if (passes) add(head, values.texts()[head.repository], sums);
  }

  [[nodiscard]] std::int64_t count() const { return count_; }

  // Their sequence numbers, the newest first.
  [[nodiscard]] std::vector<std::int64_t> newest() {
    forget_older();
    std::ranges::sort(newest_, std::greater());
    std::vector<std::int64_t> sequences;
    sequences.reserve(newest_.size());
    for (const auto& [ended, sequence] : newest_) {
      sequences.push_back(sequence);
    }
    return sequences;
  }

  [[nodiscard]] Array repositories() const {
    std::vector<std::pair<std::string, JobSums>> rows(repositories_.begin(), repositories_.end());
    std::ranges::sort(rows, {}, [](const auto& row) {
      return std::pair(-row.second.gpu_seconds, std::string_view(row.first));
    });
    Array described;
    described.reserve(rows.size());
    for (const auto& [repository, sums] : rows) {
      described.push_back(describe_repository(repository, sums));
    }
    return described;
  }

  [[nodiscard]] Object caches() const {
    Object described;
    for (std::size_t at = 0; at < cache_names.size(); ++at) {
      described.set(std::string(cache_names[at]), Object{{"hits", cache_counts_[2 * at]},
                                                         {"misses", cache_counts_[(2 * at) + 1]}});
    }
    return described;
  }

 private:
  void add(const JobHead& head, std::string_view repository, const JobSums& sums) {
    ++count_;
    auto known = repositories_.find(repository);
    if (known == repositories_.end()) known = repositories_.emplace(repository, JobSums()).first;
    known->second.add(sums);
    newest_.emplace_back(head.ended, head.sequence);
    if (std::ssize(newest_) > (2 * filter_.limit) + 1000) forget_older();
  }

  void forget_older() {
    if (std::ssize(newest_) <= filter_.limit) return;
    std::ranges::nth_element(newest_, newest_.begin() + filter_.limit, std::greater());
    newest_.resize(filter_.limit);
  }

  const Filter& filter_;
  std::int64_t count_ = 0;
  std::map<std::string, JobSums, std::less<>> repositories_;
  // The hits and the misses of each.
  std::array<std::int64_t, 2 * cache_names.size()> cache_counts_{};
  // Their ends and sequence numbers.
  std::vector<std::pair<std::int64_t, std::int64_t>> newest_;
};

Result<Array> list_jobs(Database& database, const std::vector<std::int64_t>& sequences,
                        const Filter& filter) {
  TRY_ASSIGN(const bool has_steps, database.has_measurements());
  const auto sql = fmt::format("SELECT record, {} FROM jobs WHERE sequence = ?",
                               has_steps ? "measurement" : "NULL");
  Array jobs;
  const auto add = [&](const Array& row) {
    Object job = parse_record(row[0]).object();
    // Release 0.1 did not record these.
    if (job["hold"].is_null()) {
      job.merge({{"hold", "job"},
                 {"gpu_count", job["gpus"].array().size()},
                 {"gpu_used_seconds", Value()},
                 {"gpu_wait_seconds", 0}});
    }
    if (filter.lists_steps) job.set("steps", describe_steps(decode_measurement(row[1].string())));
    jobs.emplace_back(std::move(job));
  };
  for (const std::int64_t sequence : sequences) {
    TRY(database.for_each_row(sql, {sequence}, add));
  }
  return jobs;
}

}  // namespace

Summariser job_summariser(Database& database) {
  const auto pack = [&database](const Block& block, Packer& packer) {
    return database.for_each_row(
        "SELECT sequence, ended, record FROM jobs WHERE sequence BETWEEN ? AND ? ORDER BY sequence",
        {block.first, block.last}, [&](const Array& row) {
          const Value record = parse_record(row[2]);
          pack_head(packer, row[0].integer(), row[1].integer(), record);
          pack_job(packer, record);
        });
  };
  return {Summariser::Kind::jobs, pack};
}

Result<Value> search(const fs::path& state_folder, const Filter& filter) {
  TRY_ASSIGN(auto database, Database::open(state_folder));
  if (!database) {
    return Object{{"count", 0}, {"jobs", Array()}, {"repositories", Array()}, {"caches", Object()}};
  }
  Matches matches(filter);
  TRY(for_each_summary(*database, job_summariser(*database), filter.since, [&](Summary& summary) {
    while (!summary.values.at_end()) {
      matches.add_next_of(summary);
    }
  }));
  TRY_ASSIGN(Array jobs, list_jobs(*database, matches.newest(), filter));
  return Object{{"count", matches.count()},
                {"jobs", std::move(jobs)},
                {"repositories", matches.repositories()},
                {"caches", matches.caches()}};
}

}  // namespace gpu_runner::history
