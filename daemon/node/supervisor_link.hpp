// What the node says to one job's supervisor, and hears from it. See job_socket.hpp.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "daemon/loop/async.hpp"
#include "daemon/node/closing/verdict.hpp"
#include "protocol/value/messages.hpp"

namespace gpu_runner {

// What an error calls the other end of a job's socket.
constexpr std::string_view supervisor_name = "the job's supervisor";

class SupervisorLink {
 public:
  struct Listener {
    // GitHub's own runner asks for it before it reports the job's end.
    std::function<std::optional<closing::Verdict>()> verdict_so_far;
    // A job has reached that runner, or its hook has spoken.
    std::function<void()> on_arrival;
    std::function<void(const Value& report)> on_gpu_report;
  };

  // The socket stays empty if the agent has none.
  void connect(const fs::path& job_folder);
  [[nodiscard]] const Fd& socket() const { return socket_; }

  // Until the supervisor has gone, or hang_up().
  Task<> listen(Listener listener);
  // This also works if a process that is stuck holds the other end.
  void hang_up() const;

  [[nodiscard]] Result<> ask_to_stop(std::string_view request) const;
  void advise_debug_session(const closing::Verdict& verdict) const;
  // With the file of write_admission(), or with why there is none.
  void admit(const Result<Fd>& admission) const;

  [[nodiscard]] bool has_debug_session() const { return session_["session"].boolean(); }
  [[nodiscard]] bool would_park() const { return session_["would_park"].boolean(); }
  [[nodiscard]] bool has_job_arrived() const { return has_job_arrived_; }
  [[nodiscard]] std::optional<Value> take_hook_context() {
    return std::exchange(hook_context_, {});
  }

 private:
  void hear_official(const Message& message, const Listener& listener);

  Fd socket_;
  // What the supervisor last said of a debug session.
  Value session_;
  bool has_job_arrived_ = false;
  std::optional<Value> hook_context_;
};

}  // namespace gpu_runner
