#include "daemon/app/report_error.hpp"

#include <cstdio>
#include <cstdlib>

#include "daemon/app/terminal.hpp"

namespace gpu_runner {

int report_error(const Error& error) {
  constexpr int exit_bad_input = 2;
  std::fflush(stdout);
  const Terminal terminal(stderr);
  terminal.print_line(terminal.styled(Style::red, "error: ") + terminal.sanitized(error.message));
  return error.kind == ErrorKind::bad_input ? exit_bad_input : EXIT_FAILURE;
}

}  // namespace gpu_runner
