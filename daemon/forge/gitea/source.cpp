#include "daemon/forge/gitea/source.hpp"

#include <chrono>
#include <utility>

#include "daemon/forge/gitea/poller.hpp"
#include "daemon/forge/gitea/queue_poller.hpp"
#include "daemon/forge/gitea/taken_tasks.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/workflow/workflow_run.hpp"
#include "protocol/http/backoff.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr seconds pause_when_refused{60};

std::string describe(const GiteaError& error) {
  if (error.kind == GiteaError::Kind::unregistered) {
    return "the forge does not know this runner; unregister it and register again";
  }
  if (error.kind != GiteaError::Kind::queue_closed) return error.message;
  return fmt::format(
      "the forge no longer shows its queue, as {}; give the token's user their rights back, or "
      "unregister and register again with another --queue-token",
      error.message);
}

GiteaQueue queue_of(const Registration& registration) {
  const Value& stored = registration.credentials["queue"];
  return {stored["path"].string(), stored["token"].string()};
}

class GiteaSource : public Source {
 public:
  GiteaSource(Executor executor, GiteaConnection forge, bool reads_queue)
      : forge_(std::move(forge)),
        queue_(forge_.queue),
        tasks_(std::move(executor), forge_),
        poller_(make_poller(reads_queue)) {}

  Task<> run() override {
    co_await queue_.counted(tasks_.resume());
    Backoff failing(seconds(1), seconds(30));
    while (!queue_.stopping()) {
      looking_ = true;
      const auto looked = co_await queue_.counted(poller_->look_for_tasks());
      looking_ = false;
      if (looked) {
        failing.reset();
        const Milliseconds rest = poller_->rest();
        if (!queue_.stopping()) co_await forge_.changed.wait_for(rest);
        if (queue_.should_let_others_ask(pending_job_owner(forge_.registration),
                                         forge_.last_repository)) {
          co_await pause(forge_.settings.poll_interval / 4);
        }
      } else {
        note_failure(looked.error());
        co_await pause(state_ == "refused" ? pause_when_refused : failing.next());
      }
    }
    while (!tasks_.empty()) {
      co_await forge_.changed.wait();
    }
  }

  // Gitea never hands a task out again, so one that is not stored yet would be lost.
  Task<> leave() override {
    while (looking_ || !tasks_.are_all_stored()) {
      co_await sleep_for(Milliseconds(5));
    }
  }

  [[nodiscard]] SourceStatus status() const override {
    SourceStatus status{"gitea", forge_.registration.url, forge_.registration.name, state_,
                        detail_};
    tasks_.lost().describe(status);
    poller_->describe(status);
    return status;
  }

 private:
  std::unique_ptr<Poller> make_poller(bool reads_queue) {
    const auto on_answer = [this] { note_online(); };
    if (!reads_queue) return std::make_unique<TaskPoller>(forge_, tasks_, on_answer);
    return std::make_unique<QueuePoller>(forge_, tasks_, queue_of(forge_.registration), on_answer);
  }

  // Only stopping cuts it short.
  Task<> pause(Milliseconds duration) {
    const auto end = Clock::now() + duration;
    while (!queue_.stopping() && Clock::now() < end) {
      co_await forge_.changed.wait_for(std::chrono::ceil<Milliseconds>(end - Clock::now()));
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
    poller_->start_afresh();
    const bool refused = error.kind == GiteaError::Kind::unregistered ||
                         error.kind == GiteaError::Kind::queue_closed;
    const std::string detail = describe(error);
    if (detail != detail_) {
      write_log(refused ? LogLevel::error : LogLevel::warning,
                fmt::format("cannot take jobs from {}: {}", forge_.registration.url, detail));
    }
    state_ = refused ? "refused" : "offline";
    detail_ = detail;
  }

  GiteaConnection forge_;
  JobQueue& queue_;
  TakenTasks tasks_;
  std::unique_ptr<Poller> poller_;
  bool looking_ = false;
  std::string state_ = "connecting";
  std::string detail_;
};

}  // namespace

Task<Result<Object>> register_with_gitea(HttpClient http, Registration registration,
                                         GiteaEnrolment enrolment) {
  const std::string& url = registration.url;
  std::optional<GiteaQueue> queue;
  // First, since a runner cannot be taken back.
  if (!enrolment.queue_token.empty()) {
    const auto found = co_await GiteaQueue::find(http, url, enrolment.page, enrolment.queue_token);
    if (!found)
      co_return fail("cannot read the queue with --queue-token: {}", found.error().message);
    queue = *found;
  }
  const GiteaClient client(http, url);
  const auto given =
      co_await client.register_runner(registration.name, enrolment.token, registration.labels);
  if (!given) {
    const bool wrong_token = given.error().kind == GiteaError::Kind::wrong_token;
    co_return fail(
        "cannot register with {}: {}{}", url, given.error().message,
        wrong_token ? "; copy a registration token from Settings > Actions > Runners" : "");
  }
  Object credentials{{"uuid", given->uuid}, {"token", given->token}};
  if (!queue) co_return credentials;
  const bool is_owned = co_await queue->may_own_runner(http, url, given->id);
  if (!is_owned) {
    co_return fail(
        "the registration token is not for what --url names, so the daemon would not see its jobs; "
        "delete the new runner '{}' where the token came from, and give that page as --url",
        registration.name);
  }
  credentials.set("queue", Object{{"path", queue->path}, {"token", queue->token}});
  co_return credentials;
}

Task<Result<>> check_gitea_queue(Registration registration) {
  CO_TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  const GiteaQueue queue = queue_of(registration);
  const auto listed = co_await queue.list(http, registration.url, registration.labels);
  if (!listed) co_return fail("{}", describe(listed.error()));
  co_return Result<>();
}

Result<> forget_gitea_tasks(const fs::path& state_folder, const Registration& registration) {
  TRY(RequestKey::remove(state_folder, pending_job_owner(registration)));
  TRY(LostJobs::remove_all(state_folder, pending_job_owner(registration)));
  return PendingJob::remove_all(state_folder, pending_job_owner(registration));
}

Result<std::unique_ptr<Source>> open_gitea_source(const Executor& executor, JobQueue& queue,
                                                  const Settings& settings,
                                                  const fs::path& state_folder,
                                                  Registration registration) {
  TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  GiteaClient client(
      http, registration.url,
      {registration.credentials["uuid"].string(), registration.credentials["token"].string()});
  PoolLabels pool_labels(queue.pools(), registration.labels,
                         [&queue](const Pool& pool) { return queue.capacity(pool) > 0; });
  return std::make_unique<GiteaSource>(
      executor,
      GiteaConnection{queue, std::move(registration), http, std::move(client),
                      std::move(pool_labels), settings.gitea, state_folder, settings.actions.url,
                      fetching_user(settings.sandbox), queue.subscribe()},
      settings.slurm.enabled);
}

}  // namespace gpu_runner
