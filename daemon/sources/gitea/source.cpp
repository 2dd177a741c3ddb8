#include "daemon/sources/gitea/source.hpp"

#include <algorithm>
#include <map>

#include "agent/debug/door/notices.hpp"
#include "config/settings.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/sources/gitea/glance.hpp"
#include "daemon/sources/gitea/reporter.hpp"
#include "protocol/http/backoff.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;
using Labels = std::vector<std::string>;
using std::chrono::seconds;

// Both count the tasks that are taken but do not run. At the first, labels that would bring more
// of them are withheld. A job without labels matches even then, so at the second fetching stops.
constexpr int longest_backlog = 8;
constexpr int most_idle_tasks = 64;

// Gitea may miss a job without changing its version, as when two runners reach for the same one.
constexpr seconds trust_in_version{30};
constexpr seconds pause_when_refused{60};

// The one loop that calls Declare and FetchTask for a registration, so that each fetch is made
// under the labels that were declared for it.
class GiteaSource : public Source {
 public:
  GiteaSource(Executor executor, GiteaConnection forge)
      : executor_(std::move(executor)),
        forge_(std::move(forge)),
        node_(forge_.node),
        empty_looks_(node_.pools().size()),
        glances_(node_.pools().size()) {}

  Task<> run() override {
    const Milliseconds interval = node_.settings().gitea.poll_interval;
    // The spread keeps two sources from always wanting the same GPUs at the same moment.
    Backoff idle(interval, interval);
    Backoff failing(seconds(1), seconds(30));
    while (!node_.stopping()) {
      const auto looked = co_await look_for_tasks();
      if (looked) {
        failing.reset();
        if (!node_.stopping()) co_await node_.changed().wait_for(idle.next());
      } else {
        note_failure(looked.error());
        co_await pause(state_ == "refused" ? pause_when_refused : failing.next());
      }
    }
    while (!tasks_.empty()) {
      co_await node_.changed().wait();
    }
  }

  [[nodiscard]] SourceStatus status() const override {
    return {"gitea", forge_.registration.url, forge_.registration.name, state_, detail_};
  }

 private:
  // The forge had no job for these labels.
  struct EmptyLook {
    Labels labels;
    std::int64_t version = 0;
    Clock::time_point expiry;
  };

  // While the forge's version stands still, this is one call that the forge answers at once.
  Task<GiteaResult<void>> look_for_tasks() {
    CO_TRY(co_await glance());
    CO_TRY_ASSIGN(const bool asked, co_await sweep());
    if (asked) co_return GiteaResult<void>();
    for (std::size_t pool = 0; pool < node_.pools().size(); ++pool) {
      const auto labels = offer(pool);
      if (!labels) continue;
      CO_TRY(co_await ask(pool, *labels));
      CO_TRY(co_await sweep());
      co_return GiteaResult<void>();
    }
    // There is no room, but `status` should still tell whether the forge is there.
    const Labels none;
    if (!declared_) CO_TRY(co_await declare(none));
    co_return GiteaResult<void>();
  }

  // Asks for each pool that may have a job waiting, in turns, until it is full or gets none. The
  // largest goes first, since its jobs have the fewest chances. Says whether it asked at all.
  Task<GiteaResult<bool>> sweep() {
    std::vector<bool> drained(node_.pools().size());
    bool asked = false;
    for (bool again = true; again;) {
      again = false;
      for (std::size_t pool = drained.size(); pool-- > 0;) {
        const auto labels = drained[pool] ? std::nullopt : offer(pool);
        if (!labels || known_version(pool, *labels) == version_) continue;
        CO_TRY_ASSIGN(const bool took, co_await ask(pool, *labels));
        drained[pool] = !took;
        asked = true;
        again = true;
      }
    }
    co_return asked;
  }

  // Takes one job for each pool that has been passed over for too long, and has none waiting here.
  Task<GiteaResult<void>> glance() {
    for (std::size_t position = glances_.size(); position-- > 0;) {
      const auto room = backlog();
      if (!room || !is_glance_due(position)) continue;
      const auto labels = forge_.menu.labels_of(position, *room);
      if (!labels) continue;
      CO_TRY(co_await declare(*labels));
      CO_TRY_ASSIGN(const bool took, co_await fetch(position, *labels, nullptr));
      if (!took) glances_[position].reset();
    }
    co_return GiteaResult<void>();
  }

  [[nodiscard]] bool is_glance_due(std::size_t position) {
    const Pool& pool = node_.pools()[position];
    Glance& glance = glances_[position];
    const auto jobs = node_.jobs();
    if (node_.capacity(pool) > 0 || !node_.can_serve(pool)) {
      glance.reset();
      return false;
    }
    // A debug session that nobody has come to gives way only to a job that the node knows of.
    const bool would_park = std::ranges::any_of(jobs, [](const auto& job) {
      return path_exists(debug::would_park_file(job->journal().parent_path()));
    });
    glance.note_no_room(jobs.empty() ? "" : jobs.back()->id(),
                        would_park || node_.waiting_jobs() > 0, Clock::now());
    const auto waits = [&](const auto& job) {
      return &job->pool() == &pool && job->state() == NodeJob::State::waiting;
    };
    const auto is_coming = [&](const auto& task) { return task.second->is_on_its_way_to(pool); };
    return glance.is_due(node_.settings().gitea.glance_interval, Clock::now()) &&
           std::ranges::none_of(jobs, waits) && std::ranges::none_of(tasks_, is_coming);
  }

  // Nothing if no task at all may be fetched.
  [[nodiscard]] std::optional<Backlog> backlog() const {
    const auto idle =
        std::ranges::count_if(tasks_, [](const auto& task) { return !task.second->is_running(); });
    if (node_.stopping() || idle >= most_idle_tasks) return std::nullopt;
    return idle >= longest_backlog ? Backlog::full : Backlog::open;
  }

  [[nodiscard]] std::optional<Labels> offer(std::size_t pool) const {
    const auto room = backlog();
    return room ? forge_.menu.offer(pool, *room) : std::nullopt;
  }

  // The version at which the forge last had nothing for these labels.
  [[nodiscard]] std::optional<std::int64_t> known_version(std::size_t pool,
                                                          const Labels& labels) const {
    const EmptyLook& look = empty_looks_[pool];
    if (look.labels != labels || look.expiry < Clock::now()) return std::nullopt;
    return look.version;
  }

  Task<GiteaResult<void>> declare(const Labels& labels) {
    if (declared_ == labels) co_return GiteaResult<void>();
    CO_TRY(co_await forge_.client.declare(labels));
    declared_ = labels;
    if (labels.empty()) note_online();
    co_return GiteaResult<void>();
  }

  // Says whether it got a task. No call gives one back, so room is held from before the fetch.
  Task<GiteaResult<bool>> ask(std::size_t position, const Labels& labels) {
    CO_TRY(co_await declare(labels));
    auto reservation = node_.reserve(node_.pools()[position]);
    if (!reservation) co_return false;
    co_return co_await fetch(position, labels, std::move(reservation));
  }

  Task<GiteaResult<bool>> fetch(std::size_t position, const Labels& labels,
                                std::unique_ptr<Reservation> reservation) {
    const Pool& pool = node_.pools()[position];
    const auto known = known_version(position, labels);
    auto reply = co_await forge_.client.fetch_task(known.value_or(0), request_key_);
    if (!reply && reply.error().reply_lost) {
      log_warning("the reply to a fetch from {} was lost; Gitea will time out any job that it held",
                  forge_.registration.url);
    }
    if (!reply) co_return tl::unexpected(reply.error());
    note_online();
    request_key_ = random_uuid();
    version_ = reply->tasks_version;
    if (reply->task.is_null() || tasks_.contains(reply->task["id"].integer())) {
      if (known != version_) {
        empty_looks_[position] = {labels, version_, Clock::now() + trust_in_version};
      }
      co_return false;
    }
    empty_looks_[position] = {};
    start(std::make_shared<TaskRun>(forge_, reply->task, pool, std::move(reservation)));
    co_return true;
  }

  void start(const std::shared_ptr<TaskRun>& task) {
    log_info("took task {} from {}", task->id(), forge_.registration.url);
    tasks_.emplace(task->id(), task);
    spawn(executor_, "a task", run_task(task));
    spawn(executor_, "a task's report", see_through(task));
  }

  static Task<> run_task(std::shared_ptr<TaskRun> task) { co_await task->run(); }

  Task<> see_through(std::shared_ptr<TaskRun> task) {
    try {
      co_await report_task(forge_, *task);
    } catch (const std::exception& error) {
      log_error("reporting task {} ended unexpectedly: {}", task->id(), error.what());
      task->stop(StopReason::cancelled);
    }
    while (!task->ending()) {
      co_await task->ended().wait();
    }
    log_info("task {} from {} ended: {}", task->id(), forge_.registration.url,
             to_string(task->ending()->result));
    tasks_.erase(task->id());
    // The result may have made further jobs ready.
    node_.changed().notify();
  }

  // Only stopping cuts it short.
  Task<> pause(Milliseconds duration) {
    const auto end = Clock::now() + duration;
    while (!node_.stopping() && Clock::now() < end) {
      co_await node_.changed().wait_for(std::chrono::ceil<Milliseconds>(end - Clock::now()));
    }
  }

  void note_online() {
    if (state_ == "online") return;
    log_info("connected to {} as '{}'", forge_.registration.url, forge_.registration.name);
    state_ = "online";
    detail_.clear();
  }

  void note_failure(const GiteaError& error) {
    // The next try starts with Declare, so no GPU is held while the forge does not answer.
    declared_.reset();
    std::ranges::fill(empty_looks_, EmptyLook{});
    const bool refused = error.kind == GiteaError::Kind::unregistered;
    const std::string detail =
        refused ? "the forge does not know this runner; unregister it and register again"
                : error.message;
    if (detail != detail_) {
      write_log(refused ? LogLevel::error : LogLevel::warning,
                fmt::format("cannot take jobs from {}: {}", forge_.registration.url, detail));
    }
    state_ = refused ? "refused" : "offline";
    detail_ = detail;
  }

  Executor executor_;
  GiteaConnection forge_;
  Node& node_;
  std::string state_ = "connecting";
  std::string detail_;
  std::optional<Labels> declared_;
  std::int64_t version_ = 0;
  // One of each for each pool.
  std::vector<EmptyLook> empty_looks_;
  std::vector<Glance> glances_;
  // Kept until a fetch succeeds.
  std::string request_key_ = random_uuid();
  std::map<std::int64_t, std::shared_ptr<TaskRun>> tasks_;
};

}  // namespace

Task<Result<Object>> register_with_gitea(HttpClient http, Registration registration,
                                         std::string token) {
  const GiteaClient client(std::move(http), registration.url);
  const auto given = co_await client.register_runner(registration.name, token, registration.labels);
  if (given) co_return Object{{"uuid", given->uuid}, {"token", given->token}};
  const bool wrong_token = given.error().kind == GiteaError::Kind::wrong_token;
  co_return fail(
      "cannot register with {}: {}{}", registration.url, given.error().message,
      wrong_token ? "; copy a registration token from Settings > Actions > Runners" : "");
}

Result<std::unique_ptr<Source>> open_gitea_source(const Executor& executor, Node& node,
                                                  Registration registration) {
  TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  GiteaClient client(
      http, registration.url,
      {registration.credentials["uuid"].string(), registration.credentials["token"].string()});
  PoolMenu menu(node.pools(), registration.labels,
                [&node](const Pool& pool) { return node.capacity(pool) > 0; });
  return std::make_unique<GiteaSource>(
      executor,
      GiteaConnection{node, std::move(registration), http, std::move(client), std::move(menu)});
}

}  // namespace gpu_runner
