#include "agent/common/system/apart.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <limits>

#include "agent/common/system/fork.hpp"
#include "protocol/value/json.hpp"
#include "support/process.hpp"

namespace gpu_runner {

Result<ChildWork> ChildWork::start(const Work& work) {
  TRY_ASSIGN(Fd report, make_memory_file());
  const auto work_and_report = [&] {
    const auto done = work();
    const Object outcome =
        done ? Object{{"value", *done}} : Object{{"error", done.error().message}};
    return write_all(report.get(), to_json(outcome)) ? EXIT_SUCCESS : EXIT_FAILURE;
  };
  TRY_ASSIGN(const pid_t child, fork_to(work_and_report));
  return ChildWork(child, std::move(report));
}

Result<Value> ChildWork::finish(const Fd& answer) const {
  const Fd process = open_process(child_);
  std::array<pollfd, 2> waits{{{process.get(), POLLIN}, {answer.get(), POLLRDHUP}}};
  ::poll(waits.data(), waits.size(), -1);
  if (waits[0].revents == 0) return fail("the request was withdrawn");
  const int status = wait_for_child(child_);
  if (status != EXIT_SUCCESS) return fail("the download ended with exit status {}", status);
  ::lseek(report_.get(), 0, SEEK_SET);
  TRY_ASSIGN(const std::string text, read_all(report_.get(), mib));
  TRY_ASSIGN(const Value outcome, parse_json(text, KeyCase::exact));
  if (outcome["error"].is_string()) return fail("{}", outcome["error"].string());
  return outcome["value"];
}

Result<Value> run_in_child(const Work& work, const Fd& answer) {
  TRY_ASSIGN(const ChildWork child, ChildWork::start(work));
  return child.finish(answer);
}

Result<Fd> make_memory_file() {
  Fd file(::memfd_create("text", MFD_CLOEXEC));
  if (!file) return fail_errno("cannot make a file in memory");
  return file;
}

Result<std::string> read_from_start(int file) {
  ::lseek(file, 0, SEEK_SET);
  return read_all(file, std::numeric_limits<std::uint32_t>::max());
}

}  // namespace gpu_runner
