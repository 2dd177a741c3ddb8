#include "daemon/control/service.hpp"

#include <sys/socket.h>

#include <map>

#include "daemon/control/socket.hpp"
#include "daemon/loop/log.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Sources = std::vector<std::unique_ptr<Source>>;

Value describe(const NodeJob& job) {
  constexpr std::size_t longest_name = 200;
  Array gpus;
  for (const auto& gpu : job.gpus()) {
    gpus.emplace_back(gpu.pci);
  }
  return Object{{"id", job.id()},
                {"name", utf8_prefix(job.name(), longest_name)},
                {"state", job.state() == NodeJob::State::waiting ? "waiting" : "running"},
                {"pool", job.pool().name},
                {"gpus", std::move(gpus)}};
}

Array describe_gpus(const Node& node) {
  std::map<std::string, Value> holders;
  for (const auto& job : node.jobs()) {
    for (const auto& gpu : job->gpus()) {
      holders[gpu.id] = job->id();
    }
  }
  Array gpus;
  for (const auto& gpu : node.machine().gpus) {
    const bool leased = holders.contains(gpu.id) || node.is_held_elsewhere(gpu);
    gpus.emplace_back(Object{{"id", gpu.id},
                             {"vendor", gpu.vendor == Vendor::amd ? "amd" : "nvidia"},
                             {"model", gpu.model},
                             {"pci", gpu.pci},
                             {"numa", gpu.numa},
                             {"state", leased ? "leased" : "free"},
                             {"job", holders[gpu.id]}});
  }
  return gpus;
}

Value status(const Node& node, const Sources& sources) {
  Array jobs;
  for (const auto& job : node.jobs()) {
    jobs.push_back(describe(*job));
  }
  Array forges;
  for (const auto& source : sources) {
    const SourceStatus forge = source->status();
    forges.emplace_back(Object{{"forge", forge.forge},
                               {"url", forge.url},
                               {"name", forge.name},
                               {"state", forge.state},
                               {"detail", forge.detail}});
  }
  return Object{{"state", node.stopping() ? "stopping" : "running"},
                {"simulated", node.machine().simulated},
                {"gpus", describe_gpus(node)},
                {"jobs", std::move(jobs)},
                {"forges", std::move(forges)}};
}

Value cancel(const Node& node, const std::string& id) {
  for (const auto& job : node.jobs()) {
    if (job->id() != id) continue;
    log_info("job {} is cancelled by the operator", id);
    job->stop(StopReason::cancelled);
    return describe(*job);
  }
  return Object{
      {"error", fmt::format("no job '{}' is waiting or running; 'gpu-runner status' lists "
                            "those that are",
                            id)}};
}

Value answer(const Value& request, const Node& node, const Sources& sources) {
  const std::string& command = request["command"].string();
  if (command == "status") return status(node, sources);
  if (command == "cancel") return cancel(node, request["job"].string());
  return Object{{"error", "the running daemon does not know this command; restart it"}};
}

Task<> converse(Fd client, const Node& node, const Sources& sources) {
  co_await wait_readable(client.get());
  const auto request = receive_message(client);
  if (!request) co_return;
  const auto sent = send_message(client, answer(*request, node, sources));
  if (!sent) log_warning("{}", sent.error().message);
}

}  // namespace

Task<> serve_control(Executor executor, Fd listener, Node& node, const Sources& sources) {
  for (;;) {
    co_await wait_readable(listener.get());
    Fd client(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (client) {
      spawn(executor, "a control request", converse(std::move(client), node, sources));
    } else {
      // Most likely out of descriptors, and the socket stays readable.
      co_await sleep_for(std::chrono::milliseconds(100));
    }
  }
}

}  // namespace gpu_runner
