#include "agent/worker/container/api/exec.hpp"

#include <algorithm>

namespace gpu_runner::container {

using namespace std::chrono_literals;

Result<Exec> Exec::start(const Client& client, const std::string& container, const Command& command,
                         LineSink output, const std::string& user) {
  const Object body{{"AttachStdout", true},
                    {"AttachStderr", true},
                    {"Cmd", command.arguments},
                    {"Env", assignments(command.environment)},
                    {"WorkingDir", command.folder.string()},
                    {"User", user}};
  TRY_ASSIGN(const Value made, client.post(fmt::format("/containers/{}/exec", container), body));
  const std::string& id = made["Id"].string();
  const Call call{"POST", fmt::format("/exec/{}/start", id),
                  Object{{"Detach", false}, {"Tty", false}}};
  TRY_ASSIGN(Attachment attachment, Attachment::open(client, call, std::move(output)));
  return Exec(id, std::move(attachment));
}

Result<std::optional<int>> Exec::status(const Client& client) const {
  TRY_ASSIGN(const Value state, client.get(fmt::format("/exec/{}/json", id_)));
  if (state["Running"].boolean()) return std::nullopt;
  if (!state["ExitCode"].is_number()) return fail("The engine did not start the program");
  return static_cast<int>(state["ExitCode"].integer());
}

Result<int> Exec::finish(const Client& client) {
  while (pass_output()) {
    if (client.should_stop()) return fail("the wait for the program was stopped");
  }
  // The engine may note the end a moment later, and a program may close its output early.
  for (auto pause = 1ms;; pause = std::min(2 * pause, 250ms)) {
    TRY_ASSIGN(const auto ended, status(client));
    if (ended) return *ended;
    TRY(client.pause(pause));
  }
}

Result<ProgramOutput> ask_container(const Client& client, const std::string& container,
                                    std::vector<std::string> arguments, const std::string& user) {
  ProgramOutput output;
  const auto keep = [&](std::string_view bytes) {
    if (output.out.size() < 64 * kib) output.out += bytes;
  };
  TRY_ASSIGN(Exec exec, Exec::start(client, container, {std::move(arguments)}, keep, user));
  TRY_ASSIGN(output.status, exec.finish(client));
  return output;
}

std::vector<std::string> assignments(const Environment& environment) {
  std::vector<std::string> all;
  for (const auto& [name, value] : environment) {
    all.push_back(fmt::format("{}={}", name, value));
  }
  return all;
}

}  // namespace gpu_runner::container
