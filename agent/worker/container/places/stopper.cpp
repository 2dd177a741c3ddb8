#include "agent/worker/container/places/stopper.hpp"

#include "agent/worker/container/api/exec.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using namespace std::chrono_literals;

// Arguments: the mark, the ids of the processes and sessions that are known, and the grace in
// tenths of a second. The patterns list short ids first, and so a parent before its children: a
// shell whose child is signalled first starts its next command, and puts off its trap until that
// ends.
constexpr std::string_view finding = R"sh(
exec 2>/dev/null
mark=$1 known=" $2 " grace=$3
note() {
  case $known in *" $1 "*) ;; *) [ "$1" -le 1 ] || known="$known$1 " ;; esac
}
scan() {
  marked=$(grep -l "$mark" /proc/[0-9]*/environ)
  found=
  for folder in /proc/[0-9] /proc/[0-9]? /proc/[0-9]?? /proc/[0-9]??? /proc/[0-9]????*; do
    read -r status <"$folder/stat" || continue
    id=${folder#/proc/}
    # The state, the parent, the group and the session.
    set -- ${status##*) }
    [ "$1" != Z ] || continue
    case $known in *" $id "* | *" $2 "* | *" $4 "*) ;; *)
      case $marked in *"$folder/environ"*) ;; *) continue ;; esac
    esac
    note "$id"
    note "$4"
    found="$found $id"
  done
  [ -n "$found" ]
}
scan
)sh";

constexpr std::string_view stopping = R"sh(
send() {
  scan || exit 0
  kill -s "$1" $found
  left=$2
  while [ $((left -= 1)) -ge 0 ]; do
    sleep 0.1 || { sleep 1; left=$((left - 9)); }
    scan || exit 0
  done
}
send INT "$grace"
send TERM $((grace / 3))
for round in 1 2 3 4 5 6 7 8 9 10; do send KILL 2; done
exit 1
)sh";

}  // namespace

Result<> stop_processes(const fs::path& socket, const StepProcesses& step,
                        std::chrono::milliseconds grace) {
  const Client client(socket,
                      [end = Clock::now() + 4 * grace + 1min] { return Clock::now() > end; });
  std::string known = step.leader;
  const auto run = [&](std::string_view script, const std::string& user) {
    return ask_container(client, step.container,
                         {"sh", "-c", fmt::format("{}{}", finding, script), "sh", step.mark, known,
                          std::to_string(grace / 100ms)},
                         user);
  };
  if (!step.runs_as_root) {
    // Only the step's user may read its environment, and only root may signal what sudo started.
    TRY_ASSIGN(const ProgramOutput listed, run("echo $known", ""));
    known = trim(listed.out);
    std::ignore = run(stopping, "0");
  }
  TRY_ASSIGN(const ProgramOutput stopped, run(stopping, ""));
  if (stopped.status != 0) return fail("the step's processes do not end");
  return {};
}

}  // namespace gpu_runner::container
