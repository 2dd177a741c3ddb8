#include "daemon/node/images.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <utility>

#include "agent/common/engine/image_store.hpp"
#include "agent/common/engine/reference.hpp"
#include "agent/contract/identity.hpp"
#include "agent/contract/launch.hpp"
#include "agent/log/job_log.hpp"
#include "agent/worker/container/api/image.hpp"
#include "agent/worker/job/shell.hpp"
#include "daemon/loop/log.hpp"
#include "support/channel.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;
using container::PullRequest;

// A matrix may bring hundreds of jobs at once, and each pull has processes and a thread.
constexpr int most_pulls = 32;
// For a job whose forge keeps the time. It is GitHub's default.
constexpr Milliseconds longest_pull = 6h;

// A tag is refreshed for so long after a job has used it.
constexpr std::chrono::days recent_use{7};
constexpr std::ptrdiff_t most_refreshed = 50;
// A shorter pause between two jobs would only begin a download that the next job stops.
constexpr Milliseconds least_idle_time = 1min;

bool keeps_images(const HostSpec& host) {
  return host.sandbox.enabled && host.containers.engine != EngineSetting::none;
}

// The worker's reader of options opens the files that they name, which root must not.
std::string option_of(const Value& definition, const std::string& flag) {
  const auto words = split_arguments(replace_all(to_text(definition["options"]), "\n", " "));
  std::string value;
  for (std::size_t at = 0; at < words.size(); ++at) {
    if (words[at] == flag && at + 1 < words.size()) value = words[at + 1];
    if (words[at].starts_with(flag + "=")) value = words[at].substr(flag.size() + 1);
  }
  return replace_all(value, "'", "");
}

// The job's container, or null, and then its services. Credentials may come from `env`.
Array containers_of(const Job& job) {
  if (!job.container.present() && !job.services.present()) return Array(1);
  Scope scope = scope_before_start(job);
  Object env(KeyCase::exact);
  scope.contexts.set("env", env);
  for (const auto& block : job.env) {
    env.merge(evaluate_text_map(block, scope).value_or(Object()));
    scope.contexts.set("env", env);
  }
  Array definitions(1, evaluate(job.container, scope).value_or(Value()));
  const Value services = evaluate(job.services, scope).value_or(Value());
  for (const auto& service : services.object()) {
    definitions.push_back(service.second);
  }
  return definitions;
}

// As the job's engine would: the operator's image first, and the node's copy if that will do.
Result<> provide(const container::Client& store, const PullRequest& image,
                 const container::Report& report) {
  TRY_ASSIGN(const engine::Reference name, engine::parse_reference(image.name));
  Object request = container::request_for(image);
  request.merge({{"ahead", true}, {"copies", container::is_any_copy_enough(image, name)}});
  TRY_ASSIGN(const auto found, container::ask_store(store, "/find", request, report));
  if (found.found() || image.policy == PullPolicy::never) return {};
  TRY(container::ask_store(store, "/pull", request, report));
  return {};
}

// The job's log says nothing of images that were there already. A name may hold a secret.
void provide_all(const container::Client& store, const std::vector<PullRequest>& images,
                 const LocalJob& job, std::atomic<bool>& is_fetching) {
  auto journal = JournalWriter::append_to(job.journal());
  if (!journal) return;
  JobLog job_log(std::move(*journal));
  StepLog log(job_log, 0);
  for (const PullRequest& image : images) {
    bool is_shown = false;
    const auto provided = container::log_pull(image, log, [&](const container::Report& show) {
      return provide(store, image, [&](const Value& line) {
        if (line["fetching"].boolean() && !is_fetching.exchange(true)) {
          job_log.hide_secrets_of(job.spec().worker.job, job.spec().worker.environment);
          log.say("Pulling the job's images. Other jobs may have the GPUs meanwhile");
        }
        is_shown = is_shown || line["fetching"].boolean();
        if (is_shown) show(line);
      });
    });
    if (store.should_stop()) {
      if (is_shown) log.line("The pull was stopped by a cancel or by timeout-minutes");
      break;
    }
    if (!provided && is_shown) {
      log.line("The pull failed, and the job will try again: " + provided.error().message);
    }
  }
  std::ignore = job_log.flush();
}

// The most recently used last.
std::vector<engine::StoredImage> recent_images(const fs::path& state_folder) {
  auto images = engine::list_images(state_folder);
  std::erase_if(images, [since = now() - recent_use](const engine::StoredImage& image) {
    return image.name.empty() || contains(image.name, "@") || image.last_use < since;
  });
  images.erase(images.begin(), images.end() - std::min(std::ssize(images), most_refreshed));
  return images;
}

// After its answer a request still deletes files, for which no job should wait.
Task<> reap_request(Process process) {
  co_await wait_readable(process.exit_fd());
  process.wait();
}

}  // namespace

std::vector<PullRequest> images_of(const AgentSpec& spec, const PoolSettings& pool) {
  if (pool.gpus == 0 || !keeps_images(spec.host)) return {};
  const Job& job = spec.worker.job;
  Array definitions = containers_of(job);
  if (container::image_of(definitions.front()).empty()) definitions.front() = pool.image;
  for (const Step& step : job.steps) {
    if (step.kind == Step::Kind::action && step.uses.kind == ActionReference::Kind::docker) {
      definitions.emplace_back(step.uses.path);
    }
  }
  std::vector<PullRequest> images;
  for (const Value& definition : definitions) {
    PullRequest image = container::wanted_image(definition, job, spec.host.containers);
    const auto name = engine::parse_reference(image.name);
    if (!name || !name->is_allowed_by(pool.container_policy.images)) continue;
    image.platform = option_of(definition, "--platform");
    if (image.policy != PullPolicy::never) {
      image.policy =
          container::parse_policy(option_of(definition, "--pull")).value_or(*image.policy);
    }
    const auto is_same = [&](const PullRequest& other) {
      return other.name == image.name && other.platform == image.platform;
    };
    if (std::ranges::none_of(images, is_same)) images.push_back(std::move(image));
  }
  return images;
}

// The requests for one job or one tag. A thread makes them, one after another.
class NodeImages::Requests {
 public:
  Requests(const HostSpec& host, Environment of_steps)
      : host_(host), of_steps_(std::move(of_steps)) {}

  [[nodiscard]] container::Client store() {
    return container::Client::through([this] { return connect(); },
                                      [this] { return is_withdrawn.load(); });
  }

  Task<> run(std::function<void()> work, Notifier changed) {
    const std::function<void()> guarded = [&work] {
      try {
        work();
      } catch (const std::exception& error) {
        log_error("a request to the image store has failed: {}", error.what());
      }
    };
    co_await run_blocking(guarded);
    has_ended = true;
    changed.notify();
  }

  std::atomic<bool> is_withdrawn = false;
  // These two are for the event loop once the thread has ended.
  bool has_ended = false;
  std::list<Process> processes;

 private:
  Result<Fd> connect() {
    TRY_ASSIGN(SocketPair line, make_socket_pair(SOCK_STREAM));
    TRY_ASSIGN(Process process, launch_image_request(host_, of_steps_, line.second));
    processes.push_back(std::move(process));
    return std::move(line.first);
  }

  const HostSpec& host_;
  Environment of_steps_;
};

Task<> NodeImages::run(Requests& requests, std::function<void()> work, Notifier& changed,
                       std::function<void()> watch) {
  TaskGroup thread(executor_);
  thread.start("asking the image store", requests.run(std::move(work), changed));
  while (!requests.has_ended) {
    watch();
    co_await changed.wait_for(100ms);
  }
  co_await thread.join();
  for (Process& process : requests.processes) {
    reaping_.start("a request to the image store", reap_request(std::move(process)));
  }
}

// The job keeps its place, and any room that it has, until a download begins. So one whose images
// are there starts in its turn.
Task<> NodeImages::pull_for(LocalJob& job, const PoolSettings& pool,
                            std::vector<PullRequest> images) {
  const auto give_way = [&] {
    if (job.images() == LocalJob::Images::pulling) return;
    gpus_wanted_ += pool.gpus;
    job.set_images(LocalJob::Images::pulling);
    on_change_();
  };
  while (pulls_ >= most_pulls && !job.is_stopped()) {
    give_way();
    co_await job.changed().wait_for(500ms);
  }
  if (!job.is_stopped()) {
    // The pool may have a proxy of its own.
    Environment variables(pool.limits.env.begin(), pool.limits.env.end());
    variables.merge(Environment(job.spec().worker.environment));
    Requests requests(job.spec().host, std::move(variables));
    const Milliseconds limit = job.spec().host.time_limit;
    const auto end = std::chrono::steady_clock::now() + (limit > 0s ? limit : longest_pull);
    std::atomic<bool> is_fetching = false;
    const std::function<void()> work = [&] {
      provide_all(requests.store(), images, job, is_fetching);
    };
    const std::function<void()> watch = [&] {
      if (job.is_stopped() || std::chrono::steady_clock::now() >= end) requests.is_withdrawn = true;
      if (is_fetching) give_way();
    };
    ++pulls_;
    co_await run(requests, work, job.changed(), watch);
    --pulls_;
  }
  if (job.images() == LocalJob::Images::pulling) gpus_wanted_ -= pool.gpus;
  job.set_images(LocalJob::Images::ready);
}

// Each tag has one try in a round, also if a job cuts that short, and no round begins at the
// daemon's start. So neither short pauses nor restarts make more requests to a registry.
Task<> NodeImages::keep_fresh(Notifier changed, StopCheck is_idle, StopCheck is_over) {
  using Steady = std::chrono::steady_clock;
  const ContainerSettings& settings = common_.host.containers;
  const Milliseconds interval = settings.refresh_interval;
  if (!keeps_images(common_.host) || settings.pull != PullPolicy::always || interval == 0s)
    co_return;
  const Milliseconds pause = std::min(interval, least_idle_time);
  const StopCheck goes_on = [&] { return is_idle() && !is_over(); };
  std::vector<engine::StoredImage> left;
  const std::function<void()> list = [&] { left = recent_images(common_.host.state_folder); };
  auto next_round = Steady::now() + interval;
  auto last_busy = Steady::now();
  for (bool was_idle = false; !is_over();) {
    if (!std::exchange(was_idle, is_idle()) || !was_idle) last_busy = Steady::now();
    if (Steady::now() - last_busy < pause || (left.empty() && Steady::now() < next_round)) {
      co_await changed.wait_for(until_tick(pause));
    } else if (left.empty()) {
      co_await run_blocking(list);
      next_round = Steady::now() + interval;
    } else {
      const engine::StoredImage image = std::move(left.back());
      left.pop_back();
      co_await refresh(image.name, image.record.filename().string(), changed, goes_on);
      next_round = Steady::now() + interval;
    }
  }
}

Task<> NodeImages::refresh(std::string name, std::string key, Notifier& changed,
                           StopCheck goes_on) {
  // No job is running that could be serving a registry on the host's loopback.
  HostSpec host = common_.host;
  host.identity.readable_levels.emplace_back("branch");
  Requests requests(host, common_.worker.environment);
  Result<container::StoreReply> reply = fail("it did not run");
  const std::function<void()> work = [&] {
    reply = container::ask_store(requests.store(), "/refresh", Object{{"key", key}});
  };
  const std::function<void()> watch = [&] {
    if (!goes_on()) requests.is_withdrawn = true;
  };
  co_await run(requests, work, changed, watch);
  if (reply && !reply->images.empty()) log_info("the image {} is refreshed", name);
  if (!reply && !requests.is_withdrawn) {
    log_warning("cannot refresh the image {}: {}", name, reply.error().message);
  }
}

}  // namespace gpu_runner
