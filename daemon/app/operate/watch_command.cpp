#include <unistd.h>

#include <cstdio>
#include <thread>

#include "daemon/app/operate/view_commands.hpp"
#include "daemon/app/terminal.hpp"
#include "support/process.hpp"

namespace gpu_runner {

Result<int> watch_command(const Invocation& invocation) {
  if (invocation.json) return bad_input("--json prints one document, so it cannot go with --watch");
  const bool redraws = ::isatty(STDOUT_FILENO) == 1 && environment_variable("TERM") != "dumb";
  // The old picture then stays until the new one is whole.
  std::setvbuf(stdout, nullptr, _IOFBF, 0);
  const Terminal terminal(stdout);
  for (;;) {
    if (redraws) std::fputs("\x1b[H\x1b[J", stdout);
    // It goes on through a restart of the daemon.
    const auto shown = status_command(invocation);
    if (!shown) terminal.print_line(terminal.sanitized(shown.error().message));
    if (!redraws) terminal.print_line("");
    if (std::fflush(stdout) != 0) return fail_errno("cannot write to standard output");
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
}

}  // namespace gpu_runner
