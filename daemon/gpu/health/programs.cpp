#include "daemon/gpu/health/programs.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "daemon/gpu/machine.hpp"
#include "daemon/gpu/probe/probe.hpp"
#include "daemon/loop/log.hpp"
#include "protocol/http/node_network.hpp"
#include "support/text.hpp"
#include "support/time.hpp"

namespace gpu_runner::health {
namespace {

constexpr const char* own_program = "/proc/self/exe";

std::vector<std::string> builtin_arguments(Vendor vendor, const char* task) {
  return {own_program, "probe", std::string(vendor_name(vendor)), task};
}

// With ": " before it, if there is one.
std::string last_line(const Fd& output) {
  constexpr off_t window = 400;
  std::string tail(window, '\0');
  const off_t start = std::max<off_t>(::lseek(output.get(), 0, SEEK_END) - window, 0);
  tail.resize(std::max<ssize_t>(::pread(output.get(), tail.data(), window, start), 0));
  const auto lines = split(trim(tail), '\n');
  return lines.empty() ? "" : ": " + repair_utf8(lines.back());
}

bool has_ended(const Process& process) {
  return is_readable(process.exit_fd());
}

Task<> reap(pid_t id) {
  const Fd process = open_process(id);
  co_await wait_readable(process.get());
  wait_for_child(id);
}

Environment describing(const std::string& id, const std::string& pci) {
  Environment environment = networked_environment();
  environment.erase("NOTIFY_SOCKET");
  environment["GPU_RUNNER_GPU_ID"] = id;
  environment["GPU_RUNNER_GPU_PCI"] = pci;
  return environment;
}

}  // namespace

Result<> check_programs(const HealthSettings& settings) {
  for (const auto& [name, path] : {std::pair{"probe", settings.probe}, {"hook", settings.hook}}) {
    if (path.empty() || path == builtin_probe || find_program(path, "")) continue;
    return bad_input("health.{} names {}, which is not an executable file; correct the setting",
                     name, path);
  }
  return {};
}

Result<> check_builtin_probe(const HealthSettings& settings, const Machine& machine) {
  if (settings.probe != builtin_probe) return {};
  for (const Vendor vendor : {Vendor::nvidia, Vendor::amd}) {
    if (std::ranges::count(machine.gpus, vendor, &Gpu::vendor) == 0) continue;
    const Command command{builtin_arguments(vendor, "load"), current_environment(), "/"};
    const auto limit = std::chrono::ceil<std::chrono::seconds>(settings.program_timeout);
    TRY_ASSIGN(const ProgramOutput output, run_program(command, limit));
    if (output.status == 0) continue;
    return bad_input("health.probe is \"builtin\", which cannot work here: {}", trim(output.out));
  }
  return {};
}

Command probe_command(const HealthSettings& settings, const Gpu& gpu) {
  Environment environment = describing(gpu.id, gpu.pci);
  const std::string selector = gpu.uuid.empty() ? std::to_string(gpu.index) : gpu.uuid;
  const bool amd = gpu.vendor == Vendor::amd;
  environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  environment["CUDA_VISIBLE_DEVICES"] = amd ? "0" : selector;
  environment["ROCR_VISIBLE_DEVICES"] = amd ? selector : "";
  environment.erase("HIP_VISIBLE_DEVICES");
  environment.erase("GPU_DEVICE_ORDINAL");
  if (settings.probe == builtin_probe) {
    return {builtin_arguments(gpu.vendor, "compute"), std::move(environment), "/"};
  }
  return {{settings.probe}, std::move(environment), "/"};
}

Command reset_command(const Card& card) {
  Command command{{"nvidia-smi", "-r", "-i", card.pci()}, describing(card.id, card.pci()), "/"};
  if (card.vendor() == Vendor::amd) {
    command.arguments = {"amd-smi", "reset", "--gpureset", "--gpu", card.pci()};
    command.environment["PATH"] += ":/opt/rocm/bin";
  }
  return command;
}

Task<Result<>> run_to_success(Command command, Milliseconds limit, StopCheck give_up) {
  const bool is_builtin = command.arguments.front() == own_program;
  const std::string name = is_builtin ? "the built-in probe" : command.arguments.front();
  const Fd output(::memfd_create("output", MFD_CLOEXEC));
  CO_TRY_ASSIGN(Process process, Process::start(command, {-1, output.get(), output.get()}));
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!has_ended(process) && !give_up() && std::chrono::steady_clock::now() < deadline) {
    co_await sleep_for(Milliseconds(20));
  }
  const bool ended = has_ended(process);
  ::kill(-process.id(), SIGKILL);
  if (!ended) {
    const Executor executor = co_await boost::asio::this_coro::executor;
    spawn(executor, "waiting for " + name, reap(process.id()));
    process.detach();
    co_return fail("{} did not finish within {}", name, describe_duration(limit));
  }
  const int status = process.wait();
  if (status == 0) co_return Result<>();
  if (is_builtin && status == probe::runtime_failure) {
    co_return bad_input("{} cannot use it{}", name, last_line(output));
  }
  co_return fail("{} ended with exit status {}{}", name, status, last_line(output));
}

bool blames_runtime(const Result<>& probed) {
  return !probed && probed.error().kind == ErrorKind::bad_input;
}

Task<> tell_operator(const HealthSettings& settings, std::string event, Card card,
                     std::string reason) {
  if (settings.hook.empty()) co_return;
  Command command{{settings.hook}, describing(card.id, card.pci()), "/"};
  command.environment["GPU_RUNNER_EVENT"] = std::move(event);
  command.environment["GPU_RUNNER_REASON"] = std::move(reason);
  const StopCheck never = [] { return false; };
  const auto told = co_await run_to_success(std::move(command), settings.program_timeout, never);
  if (!told) log_warning("health.hook: {}", told.error().message);
}

}  // namespace gpu_runner::health
