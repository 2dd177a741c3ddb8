#include "agent/worker/debug/shell/shell_command.hpp"

namespace gpu_runner::debug {
namespace {

// Not a login shell, whose profile would replace the step's PATH. The step's folder may have gone,
// and its PATH may lack a shell.
constexpr const char* launcher = R"sh(
cd "$1" 2>/dev/null || cd "$GITHUB_WORKSPACE" 2>/dev/null
SHELL=$(PATH=$PATH:/usr/bin:/bin; command -v bash || command -v sh)
export SHELL PATH="$2:$PATH"
shift 2
exec "$SHELL" "$@"
)sh";

}  // namespace

Command shell_command(const ShellContext& context, const std::string& typed,
                      const fs::path& tools) {
  Command command{
      {"/bin/sh", "-c", launcher, "sh", context.folder, tools}, context.environment, "/"};
  if (!typed.empty()) command.arguments.insert(command.arguments.end(), {"-c", typed});
  return command;
}

std::optional<Command> sftp_server_command(const ShellContext& context) {
  const auto server = context.place->find(
      "sftp-server", "/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec:/usr/bin");
  if (!server) return std::nullopt;
  return Command{{*server, "-d", context.folder}, context.environment, "/"};
}

}  // namespace gpu_runner::debug
