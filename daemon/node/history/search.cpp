#include "daemon/node/history/search.hpp"

#include "daemon/node/history/cache_use.hpp"
#include "daemon/node/history/database.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::history {
namespace {

constexpr std::string_view matching = R"(
  FROM jobs WHERE ended >= ?1
    AND (?2 = '' OR instr(lower(json_extract(record, '$.repository')), lower(?2)))
    AND (?3 = '' OR instr(lower(json_extract(record, '$.name')), lower(?3)))
    AND (?4 = '' OR json_extract(record, '$.pool') = ?4)
    AND (?5 = '' OR json_extract(record, '$.result') = ?5)
    AND (?6 = '' OR json_extract(record, '$.verdict.kind') = ?6)
    AND (?7 = '' OR ?7 IN (SELECT value FROM json_each(record, '$.gpus'))
                 OR ?7 IN (SELECT value FROM json_each(record, '$.gpu_ids'))))";

Value parse_record(const Value& column) {
  return parse_json(column.string()).value_or(Value());
}

Result<Array> newest_jobs(Database& database, const Array& values, int limit) {
  const auto sql = fmt::format("SELECT record {} ORDER BY ended DESC LIMIT {}", matching, limit);
  TRY_ASSIGN(const auto rows, database.query(sql, values));
  Array jobs;
  for (const Array& row : rows) {
    jobs.push_back(parse_record(row[0]));
  }
  return jobs;
}

Result<Array> sums_by_repository(Database& database, const Array& values) {
  const auto sql = fmt::format(
      "SELECT json_extract(record, '$.repository'), count(*), "
      "total(json_extract(record, '$.result') = 'failure'), "
      "total(json_extract(record, '$.gpu_seconds')) / 3600, "
      "total(json_extract(record, '$.cpu_seconds')) / 3600 {} GROUP BY 1 ORDER BY 4 DESC, 1",
      matching);
  TRY_ASSIGN(const auto rows, database.query(sql, values));
  Array sums;
  for (const Array& row : rows) {
    sums.emplace_back(Object{{"repository", row[0]},
                             {"jobs", row[1]},
                             {"failures", row[2]},
                             {"gpu_hours", row[3]},
                             {"cpu_hours", row[4]}});
  }
  return sums;
}

Result<Object> sums_by_cache(Database& database, const Array& values) {
  Object sums;
  for (const std::string_view name : cache_names) {
    const auto sql = fmt::format(
        "SELECT total(json_extract(record, '$.caches.{0}.hits')), "
        "total(json_extract(record, '$.caches.{0}.misses')) {1}",
        name, matching);
    TRY_ASSIGN(const auto rows, database.query(sql, values));
    sums.set(std::string(name), Object{{"hits", rows.at(0)[0]}, {"misses", rows.at(0)[1]}});
  }
  return sums;
}

}  // namespace

Result<Value> search(const fs::path& state_folder, const Filter& filter) {
  TRY_ASSIGN(auto database, Database::open(state_folder));
  if (!database) {
    return Object{{"count", 0}, {"jobs", Array()}, {"repositories", Array()}, {"caches", Object()}};
  }
  const Array values{filter.since.time_since_epoch().count(),
                     filter.repository,
                     filter.name,
                     filter.pool,
                     filter.result,
                     filter.verdict,
                     filter.gpu};
  // So that the list and the sums are of the same jobs.
  TRY(database->query("BEGIN"));
  TRY_ASSIGN(Array jobs, newest_jobs(*database, values, filter.limit));
  TRY_ASSIGN(Array repositories, sums_by_repository(*database, values));
  TRY_ASSIGN(Object caches, sums_by_cache(*database, values));
  std::int64_t count = 0;
  for (const Value& repository : repositories) {
    count += repository["jobs"].integer();
  }
  return Object{{"count", count},
                {"jobs", std::move(jobs)},
                {"repositories", std::move(repositories)},
                {"caches", std::move(caches)}};
}

Result<Array> Follower::next() {
  TRY_ASSIGN(auto database, Database::open(state_folder_));
  if (!database) return Array();
  constexpr std::string_view sql = R"(
    SELECT sequence, record FROM jobs WHERE sequence > coalesce(
      nullif(?1, 0),
      (SELECT sequence FROM jobs WHERE recorded < ?2 ORDER BY sequence DESC LIMIT 1),
      0)
    ORDER BY sequence LIMIT 1000)";
  TRY_ASSIGN(const auto rows, database->query(sql, {last_, start_.time_since_epoch().count()}));
  Array jobs;
  for (const Array& row : rows) {
    last_ = row[0].integer();
    jobs.push_back(parse_record(row[1]));
  }
  return jobs;
}

}  // namespace gpu_runner::history
