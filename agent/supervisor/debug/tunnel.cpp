#include "agent/supervisor/debug/tunnel.hpp"

#include <unistd.h>

#include <array>

#include "agent/supervisor/debug/port.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t most_ports_tried = 8;

// Empty at the end.
std::string read_some(const Fd& pipe) {
  std::array<char, 4 * kib> block;
  const ssize_t count = ::read(pipe.get(), block.data(), block.size());
  return {block.data(), count > 0 ? static_cast<std::size_t>(count) : 0};
}

std::string last_complaint(const std::string& output) {
  std::string complaint = "ssh ended";
  for (const auto& line : split(output, '\n')) {
    if (!line.starts_with("debug") && !trim(line).empty()) complaint = trim(line);
  }
  return complaint;
}

}  // namespace

Tunnel::Tunnel(const DebugSettings& spec, const fs::path& state_folder, int local_port,
               StopCheck should_stop)
    : spec_(spec),
      known_hosts_(state_folder / "debug" / "relay_known_hosts"),
      local_port_(local_port),
      should_stop_(std::move(should_stop)) {}

Result<> Tunnel::open() {
  auto ports = shuffled_ports(spec_);
  ports.resize(std::min(ports.size(), most_ports_tried));
  Result<> connected = fail("debug.last_port is below debug.first_port");
  for (const int port : ports) {
    port_ = port;
    connected = connect();
    if (connected) return {};
    if (!contains(connected.error().message, "port forwarding failed")) break;
  }
  return fail("the relay {} cannot be used ({}); check that it runs and knows debug.relay_key",
              spec_.relay, connected.error().message);
}

std::string Tunnel::jump() const {
  if (!spec_.relay_jump.empty()) return spec_.relay_jump;
  return "jump@" + spec_.relay.substr(spec_.relay.find('@') + 1);
}

std::string Tunnel::tend() {
  if (!ssh_) {
    if (Clock::now() < next_try_) return {};
    const bool connected = connect().has_value();
    next_try_ = Clock::now() + 2s;
    return connected ? "The relay is back, and the same command works again." : "";
  }
  while (is_readable(output_.get())) {
    if (!read_some(output_).empty()) continue;
    ssh_.reset();
    return fmt::format("The connection to the relay {} is lost; trying again.", spec_.relay);
  }
  return {};
}

Result<> Tunnel::connect() {
  TRY_ASSIGN(Pipe pipe, make_pipe());
  TRY_ASSIGN(Process ssh, Process::start(command(), {-1, -1, pipe.write.get()}));
  pipe.write.reset();
  output_ = std::move(pipe.read);
  TRY(await_forwarding());
  ssh_.emplace(std::move(ssh));
  return {};
}

Result<> Tunnel::await_forwarding() const {
  std::string output;
  for (const auto end = Clock::now() + 1min; Clock::now() < end && !should_stop_();) {
    if (!is_readable(output_.get(), 100)) continue;
    const std::string more = read_some(output_);
    if (more.empty() || output.size() > mib) return fail("{}", last_complaint(output));
    output += more;
    if (contains(output, "remote forward success")) return {};
  }
  return fail("it does not answer");
}

// The relay sees only ciphertext, so its host key is taken on first use. Only with -v does ssh tell
// that the forwarding stands.
Command Tunnel::command() const {
  Command command{{"ssh", "-v", "-N", "-F", "none"}, {{"PATH", environment_variable("PATH")}}};
  auto& arguments = command.arguments;
  for (const char* option :
       {"BatchMode=yes", "ExitOnForwardFailure=yes", "ConnectTimeout=20", "ServerAliveInterval=10",
        "StrictHostKeyChecking=accept-new", "UpdateHostKeys=no", "IdentitiesOnly=yes"}) {
    arguments.insert(arguments.end(), {"-o", option});
  }
  if (!spec_.relay_key.empty()) arguments.insert(arguments.end(), {"-i", spec_.relay_key});
  arguments.insert(
      arguments.end(),
      {"-o", fmt::format("UserKnownHostsFile=\"{}\"", known_hosts_.string()), "-R",
       fmt::format("127.0.0.1:{}:127.0.0.1:{}", port_, local_port_), "ssh://" + spec_.relay});
  return command;
}

}  // namespace gpu_runner::debug
