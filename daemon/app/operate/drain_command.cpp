// `drain` and `resume` change the records, and then tell the daemon if one runs.
#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "daemon/app/operate/drain_commands.hpp"
#include "daemon/app/operate/remaining_work.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/gpu/card.hpp"
#include "daemon/gpu/discovery/owned.hpp"
#include "daemon/gpu/find_card.hpp"
#include "daemon/state/drain_records.hpp"
#include "daemon/state/state_folder.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Subjects = std::set<std::string>;

// A node is often drained because its driver is broken, which must not stand in the way.
Machine machine_of(const Invocation& invocation) {
  auto machine =
      discover_owned_machine(invocation.machine, invocation.settings.node, invocation.state_folder);
  if (!machine) print_warning(machine.error().message);
  return std::move(machine).value_or(Machine());
}

// A drained card that has been taken out is still known by its record.
Result<Subjects> find_subjects(const Machine& machine, const DrainMap& drains,
                               const std::vector<std::string>& names) {
  if (names.empty()) return Subjects{whole_node};
  Subjects subjects;
  for (const std::string& name : names) {
    const auto gpu = health::find_gpu_on_card(machine, name);
    if (!gpu && (name == whole_node || !drains.contains(name))) return Failure(gpu.error());
    subjects.insert(gpu ? health::card_id(machine.gpus[*gpu]) : name);
  }
  return subjects;
}

// Empty for a card that is not there.
std::string pci_of(const Machine& machine, const std::string& card) {
  const auto gpu = std::ranges::find(machine.gpus, card, health::card_id);
  return gpu == machine.gpus.end() ? "" : gpu->pci;
}

std::string name_of(const Machine& machine, const std::string& subject) {
  if (subject == whole_node) return "The node";
  const std::string pci = pci_of(machine, subject);
  return "GPU " + (pci.empty() ? subject : pci);
}

Value to_document(const Machine& machine, const DrainMap& drains) {
  Array gpus;
  for (const auto& [card, drain] : drains) {
    if (card == whole_node) continue;
    gpus.emplace_back(Object{{"id", card},
                             {"pci", pci_of(machine, card)},
                             {"reason", drain.reason},
                             {"since", drain.since}});
  }
  return Object{{"node", describe_drain(drains, whole_node)}, {"gpus", std::move(gpus)}};
}

void say(const Invocation& invocation, const std::string& line) {
  const Terminal terminal(invocation.json ? stderr : stdout);
  terminal.print_line(terminal.sanitized(line));
  terminal.flush();
}

void list_drains(const Invocation& invocation, const Machine& machine) {
  for (const auto& [subject, drain] : load_drains(invocation.state_folder)) {
    say(invocation, fmt::format("{} is drained: {}", name_of(machine, subject), drain.reason));
  }
}

Result<> wait_until_idle(const Invocation& invocation, const Machine& machine,
                         const Subjects& subjects) {
  for (std::vector<std::string> told;;) {
    const DrainMap drains = load_drains(invocation.state_folder);
    if (!std::ranges::all_of(subjects, [&](const auto& each) { return drains.contains(each); })) {
      return fail("someone has run 'gpu-runner resume', so jobs start there again");
    }
    auto work = find_remaining_work(invocation.state_folder, machine, subjects);
    if (work.empty()) break;
    if (work != told) say(invocation, "Waiting for " + join(work, ", "));
    told = std::move(work);
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
  say(invocation, "Nothing runs there any more.");
  return {};
}

int conclude(const Invocation& invocation, const Machine& machine) {
  if (invocation.json) print_json(to_document(machine, load_drains(invocation.state_folder)));
  return EXIT_SUCCESS;
}

}  // namespace

Result<int> drain_command(const Invocation& invocation, const DrainOptions& options) {
  const fs::path& state_folder = invocation.state_folder;
  TRY(open_state_folder(state_folder));
  const Machine machine = machine_of(invocation);
  TRY_ASSIGN(const auto subjects, find_subjects(machine, load_drains(state_folder), options.gpus));
  for (const std::string& subject : subjects) {
    TRY(store_drain(state_folder, subject, options.reason));
  }
  TRY(tell_daemon_of_drains(state_folder));
  list_drains(invocation, machine);
  if (options.wait) TRY(wait_until_idle(invocation, machine, subjects));
  return conclude(invocation, machine);
}

Result<int> resume_command(const Invocation& invocation, const std::vector<std::string>& gpus) {
  const fs::path& state_folder = invocation.state_folder;
  TRY(open_state_folder(state_folder));
  const Machine machine = machine_of(invocation);
  TRY_ASSIGN(const auto subjects, find_subjects(machine, load_drains(state_folder), gpus));
  for (const std::string& subject : subjects) {
    TRY(remove_drain(state_folder, subject));
    say(invocation, name_of(machine, subject) + " is not drained");
  }
  TRY(tell_daemon_of_drains(state_folder));
  list_drains(invocation, machine);
  return conclude(invocation, machine);
}

}  // namespace gpu_runner
