#include "agent/worker/debug/session/session.hpp"

#include <sys/socket.h>

#include "agent/worker/debug/session/actor.hpp"
#include "agent/worker/job/watch.hpp"
#include "protocol/value/messages.hpp"
#include "support/channel.hpp"

namespace gpu_runner::debug {

Result<Fd> ask_broker(const Fd& broker, const Object& request) {
  TRY_ASSIGN(SocketPair ends, make_socket_pair(SOCK_SEQPACKET));
  TRY(send_message(broker, "the debug broker", request, ends.second));
  return std::move(ends.first);
}

Result<Message> next_answer(const Fd& socket) {
  while (!is_readable(socket.get(), 100)) {
    if (job_interruption() != StopOrder::none) return fail("the job was stopped");
  }
  auto answer = receive_message(socket);
  if (!answer) return fail("the job's supervisor gave no answer");
  if (answer->body["error"].is_string()) return fail("{}", answer->body["error"].string());
  return std::move(*answer);
}

Result<> Session::open(const Fd& broker, Admission admission) {
  if (facts_.host().debug.max_sessions == 0) return fail("this node has debug.max_sessions = 0");
  if (!facts_.spec().pool_debug.forks && is_from_fork(facts_.spec().job)) {
    return fail("this is a pull request from a fork, and the pool does not set debug_forks");
  }
  TRY_ASSIGN(const fs::path sshd, find_sshd(facts_.host().debug));
  std::vector<Key> keys = actor_keys(admission);
  TRY_ASSIGN(broker_line_, ask_broker(broker, {{"wants", "session"},
                                               {"has_keys", !keys.empty()},
                                               {"actor_only", admission == Admission::actor}}));
  TRY_ASSIGN(Message port, await_port(keys));
  server_.emplace(sshd, keys, shells_, say_);
  TRY(server_->start(std::move(port.attached), shells_.context().place->address()));

  const std::string& host = port.body["host"].string();
  const std::string& jump = port.body["jump"].string();
  const auto number = port.body["port"].integer();
  command_ = fmt::format("ssh {}-p {} {}@{}", jump.empty() ? "" : fmt::format("-J {} ", jump),
                         number, login_name(), host);
  for (const auto& key : keys) {
    say_(fmt::format("Admitted key: {} ({})", key.fingerprint(), key.owner));
  }
  say_("Host key: " + server_->host_key().fingerprint());
  say_(fmt::format("For known_hosts: [{}]:{} {}", host, number, server_->host_key().line));
  return {};
}

void Session::say_whether_it_would_park(bool would_park) {
  if (std::exchange(would_park_, would_park) == would_park) return;
  std::ignore = send_message(broker_line_, "the debug broker", Object{{"would_park", would_park}});
}

void Session::listen() {
  while (broker_line_ && is_readable(broker_line_.get())) {
    const auto message = receive_message(broker_line_);
    if (!message) {
      broker_line_.reset();
    } else if (message->body["problem"].is_string()) {
      say_("Debug session: " + message->body["problem"].string());
    } else {
      news_ = message->body;
    }
  }
}

std::vector<Key> Session::actor_keys(Admission admission) const {
  const Job& job = facts_.spec().job;
  if (!facts_.host().debug.actor_keys || !job.origin.local_repository.empty()) return {};
  // A pool that debugs forks has chosen to give their authors what their code has anyway.
  if (admission == Admission::usual && !actor_can_push(job) && !is_forks_own_run(job)) {
    say_(fmt::format("Debug session: {} is not admitted, as this event takes no right to push.",
                     actor_of(job)));
    return {};
  }
  FoundKeys found;
  add_actor_keys(found, job);
  for (const auto& problem : found.problems) {
    say_("Debug session: " + problem);
  }
  return found.keys;
}

Result<Message> Session::await_port(std::vector<Key>& keys) const {
  for (;;) {
    TRY_ASSIGN(Message answer, next_answer(broker_line_));
    if (answer.attached) return answer;
    if (answer.body["key"].is_string()) {
      keys.push_back({answer.body["key"].string(), answer.body["owner"].string()});
    } else {
      say_("Debug session: " + answer.body["problem"].string());
    }
  }
}

}  // namespace gpu_runner::debug
