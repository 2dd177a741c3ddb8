#include "agent/worker/container/places/single_run.hpp"

#include "agent/worker/container/api/frames.hpp"
#include "agent/worker/container/api/lifetime.hpp"

namespace gpu_runner::container {
namespace {

// Removing the container then kills what is left.
void ask_to_end(const Engine& engine, const std::string& id, Attachment& attachment) {
  for (const auto& [signal, grace] :
       {std::pair{"SIGINT", engine.stop_grace}, std::pair{"SIGTERM", engine.stop_grace / 3}}) {
    std::ignore =
        Client::brief(engine.socket).post(fmt::format("/containers/{}/kill?signal={}", id, signal));
    for (const auto end = Clock::now() + grace; Clock::now() < end;) {
      if (!attachment.pass_output()) return;
    }
  }
}

Result<int> follow(const Engine& engine, const std::string& id, const LineSink& output,
                   const StopCheck& should_stop) {
  const Client client(engine.socket, should_stop);
  const Call attach{"POST", fmt::format("/containers/{}/attach?stream=1&stdout=1&stderr=1", id)};
  TRY_ASSIGN(Attachment attachment, Attachment::open(client, attach, output));
  TRY(start_container(client, id));
  while (attachment.pass_output()) {
    if (!should_stop()) continue;
    ask_to_end(engine, id, attachment);
    return fail("the container was stopped");
  }
  TRY_ASSIGN(const Value ended, client.call({.method = "POST",
                                             .target = fmt::format("/containers/{}/wait", id),
                                             .patience = std::chrono::days(365)}));
  if (!ended["StatusCode"].is_number()) return fail("The engine does not say how the action ended");
  return static_cast<int>(ended["StatusCode"].integer());
}

}  // namespace

Result<int> run_once(const Engine& engine, const Request& request, StepLog& log,
                     const LineSink& output, const StopCheck& should_stop) {
  TRY_ASSIGN(const std::string id,
             create_container(Client(engine.socket, should_stop), request, log));
  auto status = follow(engine, id, output, should_stop);
  const auto removed = remove_container(Client::brief(engine.socket), id);
  if (status && !removed) log.warning("Cannot remove the container: " + removed.error().message);
  return status;
}

}  // namespace gpu_runner::container
