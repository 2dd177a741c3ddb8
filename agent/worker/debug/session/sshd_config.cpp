#include "agent/worker/debug/session/sshd_config.hpp"

#include "agent/worker/debug/shell/client.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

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
ForceCommand exec {client} debug-shell '{quoted_folder}/socket'
)";

}  // namespace

std::string sshd_config(const fs::path& folder, const std::string& client,
                        const std::string& container) {
  const std::string& name = folder.native();
  return fmt::format(settings, fmt::arg("folder", name),
                     fmt::arg("escaped_folder", replace_all(name, "%", "%%")),
                     fmt::arg("quoted_folder", replace_all(name, "'", R"('\'')")),
                     fmt::arg("container", container.empty() ? "" : container + ":*"),
                     fmt::arg("sftp", sftp_command), fmt::arg("client", client));
}

}  // namespace gpu_runner::debug
