#include "agent/store/apart.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "agent/sandbox/fork.hpp"
#include "protocol/value/json.hpp"
#include "support/process.hpp"

namespace gpu_runner {

Result<Value> run_apart(const std::function<Result<Value>()>& work, const Fd& answer) {
  const Fd report(::memfd_create("report", MFD_CLOEXEC));
  if (!report) return fail_errno("cannot start the download");
  const auto work_and_report = [&] {
    const auto done = work();
    const Object outcome =
        done ? Object{{"value", *done}} : Object{{"error", done.error().message}};
    return write_all(report.get(), to_json(outcome)) ? EXIT_SUCCESS : EXIT_FAILURE;
  };
  TRY_ASSIGN(const pid_t child, fork_to(work_and_report));
  const Fd process = open_process(child);
  std::array<pollfd, 2> waits{{{process.get(), POLLIN}, {answer.get(), POLLRDHUP}}};
  ::poll(waits.data(), waits.size(), -1);
  if (waits[0].revents == 0) return fail("the request was withdrawn");
  const int status = wait_for_child(child);
  if (status != EXIT_SUCCESS) return fail("the download ended with exit status {}", status);
  ::lseek(report.get(), 0, SEEK_SET);
  TRY_ASSIGN(const std::string text, read_all(report.get(), mib));
  TRY_ASSIGN(const Value outcome, parse_json(text, KeyCase::exact));
  if (outcome["error"].is_string()) return fail("{}", outcome["error"].string());
  return outcome["value"];
}

}  // namespace gpu_runner
