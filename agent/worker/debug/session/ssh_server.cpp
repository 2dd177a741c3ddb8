#include "agent/worker/debug/session/ssh_server.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>

#include "agent/worker/debug/shell/client.hpp"
#include "support/channel.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/shell.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

// The configuration of a session's sshd.

// No agent is forwarded: the job is untrusted code, and could use it.
constexpr std::string_view settings = R"(HostKey "{folder}/host_key"
AuthorizedKeysFile "{escaped_folder}/authorized_keys"
AuthenticationMethods publickey
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitRootLogin prohibit-password
StrictModes no
PidFile none
PermitUserRC no
PrintMotd no
LoginGraceTime 60
MaxAuthTries 20
ClientAliveInterval 10
ExposeAuthInfo yes
AllowAgentForwarding no
AllowStreamLocalForwarding no
AllowTcpForwarding local
PermitOpen localhost:* 127.0.0.1:* [::1]:* {container}
Subsystem sftp {sftp}
ForceCommand exec {client} debug-shell {socket}
)";

// `folder` has host_key, authorized_keys and the worker's socket. `client` is this program.
std::string sshd_config(const fs::path& folder, const std::string& client,
                        const std::string& container) {
  const std::string& name = folder.native();
  return fmt::format(settings, fmt::arg("folder", name),
                     fmt::arg("escaped_folder", replace_all(name, "%", "%%")),
                     fmt::arg("socket", shell_word(name + "/socket")),
                     fmt::arg("container", container.empty() ? "" : container + ":*"),
                     fmt::arg("sftp", sftp_command), fmt::arg("client", client));
}

using namespace std::chrono_literals;

constexpr const char* system_path = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin";
constexpr int most_connections = 32;
constexpr int most_refusals_logged = 20;
// More than keep-alives send between two looks.
constexpr std::uint64_t least_traffic = 512;

std::string peer_of(const Fd& connection) {
  sockaddr_storage address{};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  std::array<char, NI_MAXHOST> host{};
  ::getpeername(connection.get(), generic, &size);
  ::getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

std::uint64_t bytes_passed(const Fd& connection) {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(connection.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_bytes_received + info.tcpi_bytes_acked;
}

}  // namespace

struct SshServer::Caller {
  std::string address;
  bool admitted = false;
  std::string last_line;
};

Result<fs::path> find_sshd(const DebugSettings& spec) {
  if (auto found = find_program(spec.sshd.empty() ? "sshd" : spec.sshd, system_path)) return *found;
  return fail("{} is missing on the node; install openssh-server, or name it in debug.sshd",
              spec.sshd.empty() ? "sshd" : spec.sshd);
}

std::string login_name() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16 * kib> buffer;
  ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "" : entry.pw_name;
}

SshServer::SshServer(fs::path sshd, std::vector<Key> keys, ShellServer& shells, Say say)
    : sshd_(std::move(sshd)), keys_(std::move(keys)), shells_(shells), say_(std::move(say)) {}

SshServer::~SshServer() {
  for (int round = 0; round < 100 && connections_ > 0; ++round) {
    std::this_thread::sleep_for(20ms);
  }
  stopping_ = true;
  network_.reset();
  clients_.reset();
  if (!folder_.empty()) std::ignore = remove_tree(folder_);
}

Result<> SshServer::start(Fd listener, const std::string& container) {
  if (login_name().empty()) return fail("user {} has no name, which sshd needs", ::geteuid());
  // Without a sandbox, a job may be root. Then sshd wants the folder that its service makes.
  if (::geteuid() == 0) TRY(make_folders("/run/sshd"));
  TRY_ASSIGN(const fs::path parent, shells_.folder());
  folder_ = parent / ("ssh-" + random_hex(4));
  TRY(make_folders(folder_, 0700));
  TRY(make_host_key());
  std::string lines;
  for (const auto& key : keys_) {
    lines += key.line + "\n";
  }
  TRY(write_file(folder_ / "authorized_keys", lines, 0600));
  TRY_ASSIGN(const std::string client, install_client());
  TRY(write_file(folder_ / "config", sshd_config(folder_, client, container), 0600));
  TRY_ASSIGN(const auto tested, run_program({{sshd_, "-t", "-f", folder_ / "config"}}, 60s));
  if (tested.status != 0) return fail("{} does not start: {}", sshd_.string(), trim(tested.err));
  TRY_ASSIGN(Fd socket, listen_at(folder_ / "socket"));
  clients_.emplace(std::move(socket), [this](Fd client) { shells_.receive(client); });
  network_.emplace(std::move(listener), [this](Fd connection) { answer(connection); });
  return {};
}

Result<> SshServer::make_host_key() {
  const Command keygen{
      {"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder_ / "host_key"},
      {{"PATH", fmt::format("{}:{}/../bin", system_path, sshd_.parent_path().string())}}};
  TRY_ASSIGN(const auto made, run_program(keygen, 60s));
  auto key = parse_key(read_file(folder_ / "host_key.pub").value_or(""));
  if (!key) return fail("ssh-keygen made no host key: {}", trim(made.err));
  host_key_ = std::move(*key);
  return {};
}

// The sandbox may hide this program, and an upgrade may have replaced it. So a process holds it
// open where sshd can run it; the worker's own descriptors are closed to the job's user.
Result<std::string> SshServer::install_client() {
  TRY_ASSIGN(const Fd program, open_file("/proc/self/exe", O_PATH));
  TRY_ASSIGN(Pipe input, make_pipe());
  TRY_ASSIGN(Process holder, Process::start({{"/bin/sh", "-c", "read -r end"}},
                                            {input.read.get(), -1, -1, program.get()}));
  holders_input_ = std::move(input.write);
  return fmt::format("/proc/{}/fd/3", holder_.emplace(std::move(holder)).id());
}

void SshServer::answer(const Fd& connection) {
  Caller caller{peer_of(connection)};
  const auto ran = ++connections_ > most_connections ? fail("there are too many connections")
                                                     : run_sshd(connection, caller);
  if (!caller.admitted && !stopping_ && ++refusals_ <= most_refusals_logged) {
    say_(fmt::format("Debug session: refused {}, as only the keys above are admitted ({}).",
                     caller.address, ran ? caller.last_line : ran.error().message));
  }
  --connections_;
}

Result<> SshServer::run_sshd(const Fd& connection, Caller& caller) {
  TRY_ASSIGN(Pipe log, make_pipe());
  TRY_ASSIGN(const Process sshd,
             Process::start({{sshd_, "-i", "-e", "-f", folder_ / "config"}},
                            {connection.get(), connection.get(), log.write.get()}));
  log.write.reset();
  std::string unread;
  std::array<char, 4 * kib> block;
  for (std::uint64_t passed = 0; !stopping_;) {
    // What passes through a forwarded port is seen nowhere else.
    const std::uint64_t before = std::exchange(passed, bytes_passed(connection));
    if (caller.admitted && passed - before > least_traffic) shells_.note_traffic();
    if (!is_readable(log.read.get(), 100)) continue;
    const ssize_t count = ::read(log.read.get(), block.data(), block.size());
    if (count <= 0) break;
    unread.append(block.data(), static_cast<std::size_t>(count));
    for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos;) {
      take_log_line(trim(std::string_view(unread).substr(0, end)), caller);
      unread.erase(0, end + 1);
    }
  }
  return {};
}

// Accepted publickey for runner from 10.0.0.7 port 50000 ssh2: ED25519 SHA256:...
void SshServer::take_log_line(std::string_view line, Caller& caller) {
  caller.last_line = utf8_prefix(line, 200);
  if (!line.starts_with("Accepted publickey for ")) return;
  caller.admitted = true;
  shells_.note_traffic();
  ++logins_;
  const std::string fingerprint(line.substr(line.rfind(' ') + 1));
  const auto key = std::ranges::find(keys_, fingerprint, &Key::fingerprint);
  say_(fmt::format("Debug session: login from {} with the key {} ({}).", caller.address,
                   fingerprint, key == keys_.end() ? "added from inside the job" : key->owner));
}

}  // namespace gpu_runner::debug
