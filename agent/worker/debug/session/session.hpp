// An open way into the job over SSH: the keys, the port from the debug broker, and the server on
// it.
#pragma once

#include "agent/worker/debug/session/ssh_server.hpp"
#include "agent/worker/job/facts.hpp"
#include "protocol/value/messages.hpp"

namespace gpu_runner::debug {

// `actor` is the workflow's express wish, so it holds for any event.
enum class Admission { usual, actor };

// Sends a request to the debug broker, and gives the socket for the answers.
[[nodiscard]] Result<Fd> ask_broker(const Fd& broker, const Object& request);
// An answer that is an error becomes one. It gives up when the job is stopped.
[[nodiscard]] Result<Message> next_answer(const Fd& socket);

class Session {
 public:
  Session(const JobFacts& facts, ShellServer& shells, Say say)
      : facts_(facts), shells_(shells), say_(std::move(say)) {}

  // Logs who is admitted, and the host key.
  [[nodiscard]] Result<> open(const Fd& broker, Admission admission);

  // "ssh -p PORT USER@HOST".
  [[nodiscard]] const std::string& command() const { return command_; }
  [[nodiscard]] int logins() const { return server_->logins(); }

  // Lets the node know whether looking for other jobs is of use.
  void say_whether_it_would_park(bool would_park);

  // Takes in what the debug broker has said since: the two below, and lines for the log.
  void listen();
  [[nodiscard]] bool do_jobs_wait() const { return news_["jobs_wait"].boolean(); }
  [[nodiscard]] const std::string& verdict() const { return news_["verdict"].string(); }

 private:
  [[nodiscard]] std::vector<Key> actor_keys(Admission admission) const;
  [[nodiscard]] Result<Message> await_port(std::vector<Key>& keys) const;

  const JobFacts& facts_;
  ShellServer& shells_;
  Say say_;
  std::string command_;
  Value news_;
  bool would_park_ = false;
  // Before the server, whose last bytes may still go through the tunnel.
  Fd broker_line_;
  std::optional<SshServer> server_;
};

}  // namespace gpu_runner::debug
