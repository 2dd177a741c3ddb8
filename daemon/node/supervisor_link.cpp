#include "daemon/node/supervisor_link.hpp"

#include <sys/socket.h>

#include "agent/contract/job_socket.hpp"
#include "agent/contract/spec_files.hpp"
#include "support/channel.hpp"

namespace gpu_runner {

void SupervisorLink::connect(const fs::path& job_folder) {
  socket_ = connect_at(job_socket(job_folder), SOCK_SEQPACKET | SOCK_NONBLOCK).value_or(Fd());
}

Task<> SupervisorLink::listen(Listener listener) {
  while (socket_) {
    co_await wait_readable(socket_.get());
    const auto message = receive_message(socket_);
    if (!message) {
      socket_.reset();
      session_ = Value();
    } else if (message->body["session"].is_boolean()) {
      session_ = message->body;
    } else if (message->body["official"].is_string()) {
      hear_official(*message, listener);
    } else if (message->body["gpus"].string() == "report") {
      listener.on_gpu_report(message->body);
    }
  }
}

void SupervisorLink::hear_official(const Message& message, const Listener& listener) {
  if (message.body["official"].string() == "verdict") {
    Object answer{{"official", "verdict"}};
    if (const auto verdict = listener.verdict_so_far();
        verdict && verdict->kind != closing::Verdict::Kind::job) {
      answer.merge({{"title", closing::title_of(verdict->kind)}, {"text", verdict->message}});
    }
    std::ignore = send_message(socket_, supervisor_name, answer);
    return;
  }
  has_job_arrived_ = true;
  if (message.body["official"].string() == "hook" && !message.body["answered"].boolean()) {
    hook_context_ = read_sealed_file(message.attached).value_or(Value());
  }
  listener.on_arrival();
}

void SupervisorLink::hang_up() const {
  if (socket_) ::shutdown(socket_.get(), SHUT_RDWR);
}

Result<> SupervisorLink::ask_to_stop(std::string_view request) const {
  return send_message(socket_, supervisor_name, Object{{"stop", request}});
}

void SupervisorLink::advise_debug_session(const closing::Verdict& verdict) const {
  const std::string text = fmt::format("{}. {}", closing::title_of(verdict.kind), verdict.message);
  std::ignore = send_message(socket_, supervisor_name, Object{{"verdict", text}});
}

void SupervisorLink::admit(const Result<Fd>& admission) const {
  Object answer{{"official", "admission"}};
  if (admission) {
    std::ignore = send_message(socket_, supervisor_name, answer, *admission);
    return;
  }
  answer.set("problem", admission.error().message);
  std::ignore = send_message(socket_, supervisor_name, answer);
}

}  // namespace gpu_runner
