#include "agent/contract/preforked_agent.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "agent/common/system/envelope.hpp"
#include "agent/common/system/fork.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/process.hpp"

namespace gpu_runner {
namespace {

// A preforked agent answers as fast as a fork, unless somebody has stopped it.
constexpr int milliseconds_to_answer = 2000;

// A job arrives as one envelope for each descriptor. The last says where the agent belongs.
constexpr std::string_view more_follows = "more";

bool is_socket(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode);
}

std::optional<AgentStart> receive_job(const Fd& socket) {
  std::vector<Fd> received;
  while (auto envelope = receive_envelope(socket)) {
    received.push_back(std::move(envelope->attached));
    if (envelope->text == more_follows) continue;
    const Value places = parse_json(envelope->text).value_or(Value());
    std::vector<int> descriptors;
    descriptors.reserve(received.size());
    for (const Fd& each : received) {
      descriptors.push_back(each.get());
    }
    auto copies = copies_above(descriptors);
    if (!copies) return std::nullopt;
    return AgentStart{std::move(*copies), places["mark"].string(), places["cgroup"].string()};
  }
  return std::nullopt;
}

}  // namespace

void PreforkedAgent::renew() {
  if (socket_) return;
  auto ends = make_socket_pair(SOCK_SEQPACKET);
  const auto null = open_file("/dev/null", O_WRONLY);
  if (!ends || !null) return;
  auto descriptors = copies_above({ends->second.get(), null->get(), null->get()});
  if (!descriptors) return;
  const auto id = exec_agent({std::move(*descriptors)});
  if (!id) return;
  socket_ = std::move(ends->first);
  process_ = open_process(*id);
}

std::optional<pid_t> PreforkedAgent::take(const AgentStart& start) {
  if (!socket_) return std::nullopt;
  pollfd answer{socket_.get(), POLLIN};
  const bool sent = send(start).has_value();
  while (sent && ::poll(&answer, 1, milliseconds_to_answer) < 0 && errno == EINTR) {
  }
  // Once the preforked agent is gone, only an agent can still hold the other end, and that answers
  // first.
  signal_process(process_, SIGKILL);
  pid_t id = 0;
  while (sent && ::recv(socket_.get(), &id, sizeof id, 0) < 0 && errno == EINTR) {
  }
  dismiss();
  return id > 0 ? std::optional(id) : std::nullopt;
}

Result<> PreforkedAgent::send(const AgentStart& start) const {
  const Object places{{"mark", start.mark.string()}, {"cgroup", start.cgroup.string()}};
  for (const Fd& descriptor : start.descriptors) {
    const bool is_last = &descriptor == &start.descriptors.back();
    TRY(send_envelope(socket_, is_last ? to_json(places) : std::string(more_follows), descriptor));
  }
  return {};
}

void PreforkedAgent::dismiss() {
  socket_.reset();
  if (!process_) return;
  signal_process(process_, SIGKILL);
  siginfo_t ending{};
  while (::waitid(P_PIDFD, process_.get(), &ending, WEXITED) != 0 && errno == EINTR) {
  }
  process_.reset();
}

void wait_for_job_if_preforked() {
  if (!is_socket(STDIN_FILENO)) return;
  // OpenSSL sets itself up at its first use.
  std::ignore = sha256_hex("");
  Fd socket(STDIN_FILENO);
  auto start = receive_job(socket);
  if (!start) ::_exit(EXIT_SUCCESS);
  // Moving this process into the cgroup would take longer than the preforked agent saves.
  const auto forked = fork_into(start->cgroup, CLONE_PARENT);
  if (!forked || *forked != 0) ::_exit(EXIT_SUCCESS);
  // If the daemon has died meanwhile, the next one adopts this agent.
  const pid_t id = ::getpid();
  ::send(socket.get(), &id, sizeof id, MSG_NOSIGNAL);
  socket.reset();
  settle_in(*start);
  // Those numbers are closed by now, or belong to others.
  for (Fd& closed : start->descriptors) {
    std::ignore = closed.release();
  }
}

}  // namespace gpu_runner
