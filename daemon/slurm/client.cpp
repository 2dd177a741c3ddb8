#include "daemon/slurm/client.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "support/shell.hpp"
#include "support/text.hpp"

namespace gpu_runner::slurm {
namespace {

// The controller stores what sbatch is given, so it gets no variable that may hold a credential.
// Variables such as SQUEUE_PARTITION would also hide allocations.
Environment environment_for_commands() {
  Environment environment;
  for (const char* name :
       {"PATH", "HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"}) {
    if (auto value = environment_variable(name); !value.empty()) environment[name] = value;
  }
  return environment;
}

Result<std::string> run_command(std::vector<std::string> arguments) {
  constexpr std::chrono::seconds limit(45);
  constexpr std::size_t longest_message = 600;
  const std::string name = arguments.front();
  TRY_ASSIGN(const ProgramOutput output,
             run_program({std::move(arguments), environment_for_commands(), "/"}, limit));
  if (output.status == 0) return output.out;
  const std::string said =
      replace_all(replace_all(trim(output.err), name + ": error: ", ""), "\n", "; ");
  if (said.empty()) return fail("{} ended with exit status {}", name, output.status);
  return fail("{}: {}", name, repair_utf8(utf8_prefix(said, longest_message)));
}

// "[[DAYS-]HOURS:]MINUTES:SECONDS"
std::optional<std::chrono::seconds> parse_time_left(const std::string& text) {
  constexpr std::array units{1, 60, 3600, 86'400};
  auto parts = split(replace_all(text, "-", ":"), ':');
  if (parts.size() < 2 || parts.size() > units.size()) return std::nullopt;
  std::ranges::reverse(parts);
  std::chrono::seconds time(0);
  for (std::size_t at = 0; at < parts.size(); ++at) {
    const auto number = parse_integer(parts[at]);
    if (!number) return std::nullopt;
    time += std::chrono::seconds(*number * units[at]);
  }
  return time;
}

}  // namespace

bool Listed::is_over() const {
  constexpr auto last_states =
      std::to_array<std::string_view>({"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL",
                                       "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"});
  return std::ranges::count(last_states, state) > 0;
}

Result<> check_commands() {
  for (const char* name : {"sbatch", "squeue", "scancel", "scontrol"}) {
    if (find_program(name, environment_variable("PATH"))) continue;
    return bad_input(
        "slurm.enabled is true, but {} is not on the PATH; start the daemon on a login node, with "
        "Slurm's module loaded",
        name);
  }
  return {};
}

Result<std::string> submit_allocation(const PoolSettings& pool, const fs::path& program,
                                      const Mailbox& mailbox) {
  const PoolSlurmSettings& slurm = pool.slurm;
  const auto minutes = std::chrono::ceil<std::chrono::minutes>(slurm.time_limit);
  std::vector<std::string> arguments{"sbatch",
                                     "--parsable",
                                     "--no-requeue",
                                     "--job-name=gpu-runner-" + pool.name,
                                     "--chdir=" + mailbox.folder().string(),
                                     fmt::format("--output={}", Mailbox::output_name),
                                     fmt::format("--nodes={}", slurm.nodes),
                                     fmt::format("--time={}", minutes.count())};
  if (pool.gpus > 0) arguments.push_back(fmt::format("--gres=gpu:{}", pool.gpus));
  if (pool.cpus > 0) arguments.push_back(fmt::format("--cpus-per-task={}", pool.cpus));
  if (pool.memory > 0) arguments.push_back(fmt::format("--mem={}M", (pool.memory + mib - 1) / mib));
  if (!slurm.partition.empty()) arguments.push_back("--partition=" + slurm.partition);
  if (!slurm.account.empty()) arguments.push_back("--account=" + slurm.account);
  arguments.insert(arguments.end(), slurm.options.begin(), slurm.options.end());
  arguments.push_back(fmt::format(R"(--wrap=exec {} {} {} "$0")", shell_word(program.string()),
                                  allocation_command, shell_word(mailbox.folder().string())));
  TRY_ASSIGN(const std::string printed, run_command(std::move(arguments)));
  // A site's wrapper may print lines before it, and ";CLUSTER" may follow.
  const auto lines = split(trim(printed), '\n');
  std::string id = lines.empty() ? "" : lines.back().substr(0, lines.back().find(';'));
  if (!parse_integer(id)) return fail("sbatch printed no job id");
  return id;
}

Result<std::vector<Listed>> list_allocations() {
  TRY_ASSIGN(const std::string printed,
             run_command({"squeue", "--noheader", "--all", "--states=all",
                          fmt::format("--user={}", ::getuid()), "--format=%i|%T|%r|%N|%L|%Z"}));
  constexpr std::ptrdiff_t folder_field = 5;
  std::vector<Listed> all;
  for (const std::string& line : split(printed, '\n')) {
    const auto fields = split(line, '|');
    if (std::ssize(fields) <= folder_field) continue;
    all.push_back({fields[0], fields[1], fields[2], fields[3], parse_time_left(fields[4]),
                   join({fields.begin() + folder_field, fields.end()}, "|")});
  }
  return all;
}

Result<> cancel_allocations(const std::vector<std::string>& ids) {
  std::vector<std::string> arguments{"scancel", "--quiet"};
  arguments.insert(arguments.end(), ids.begin(), ids.end());
  TRY(run_command(std::move(arguments)));
  return {};
}

Result<> kill_steps(const std::string& id) {
  TRY_ASSIGN(const std::string printed,
             run_command({"squeue", "--noheader", "--steps", "--jobs=" + id, "--format=%i"}));
  std::vector<std::string> arguments{"scancel", "--quiet", "--signal=KILL"};
  const std::size_t without_steps = arguments.size();
  for (const std::string& line : split(printed, '\n')) {
    const std::string step(trim(line));
    // Slurm's own, such as the batch script, have names instead of numbers.
    if (step.starts_with(id + ".") && parse_integer(step.substr(id.size() + 1))) {
      arguments.push_back(step);
    }
  }
  if (arguments.size() > without_steps) TRY(run_command(std::move(arguments)));
  return {};
}

// As in "AuthInfo = socket=/opt/munge/socket,ttl=60". A path may also stand there alone.
Result<fs::path> find_munge_socket() {
  TRY_ASSIGN(const std::string printed, run_command({"scontrol", "show", "config"}));
  for (const std::string& line : split(printed, '\n')) {
    if (!line.starts_with("AuthInfo ")) continue;
    for (const std::string& option : split(trim(line.substr(line.find('=') + 1)), ',')) {
      std::string path = replace_all(option, "socket=", "");
      if (path.starts_with('/')) return path;
    }
  }
  return fs::path();
}

}  // namespace gpu_runner::slurm
