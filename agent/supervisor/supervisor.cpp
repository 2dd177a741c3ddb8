#include "agent/supervisor/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <span>
#include <vector>

#include "agent/common/mirrors/request.hpp"
#include "agent/common/system/fork.hpp"
#include "agent/contract/job_socket.hpp"
#include "agent/contract/launch.hpp"
#include "agent/contract/signals.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/supervisor/debug/broker.hpp"
#include "agent/supervisor/disk/disk_guard.hpp"
#include "agent/supervisor/disk/volumes.hpp"
#include "agent/supervisor/engine/service.hpp"
#include "agent/supervisor/gpus/service.hpp"
#include "agent/supervisor/helpers/deadline.hpp"
#include "agent/supervisor/helpers/side_service.hpp"
#include "agent/supervisor/mirrors/fetch.hpp"
#include "agent/supervisor/mirrors/loans.hpp"
#include "agent/supervisor/node_link.hpp"
#include "agent/supervisor/official_link.hpp"
#include "agent/supervisor/sandbox/sandbox.hpp"
#include "support/channel.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;

// Watches the job until its first process has ended.
class Supervisor {
 public:
  Supervisor(const EntryPoints& entry, const Sandbox& sandbox, pid_t init, Fd requests,
             StoreHolds& holds, SideServices& services, DiskGuard& disk, kept::KeptCaches& kept,
             NodeLink& node, OfficialLink& official)
      : entry_(entry),
        sandbox_(sandbox),
        spec_(sandbox.spec()),
        init_(init),
        process_(open_process(init)),
        requests_(std::move(requests)),
        holds_(holds),
        services_(services),
        disk_(disk),
        kept_(kept),
        node_(node),
        official_(official) {
    if (spec_.time_limit.count() > 0) time_limit_ = Clock::now() + spec_.time_limit;
  }

  int run() {
    const sigset_t watched = agent_signals();
    const Fd signals(::signalfd(-1, &watched, SFD_CLOEXEC));
    for (;;) {
      const bool hears_opens = Clock::now() >= kept_.next_read();
      std::vector<pollfd> waits{{process_.get(), POLLIN},
                                {signals.get(), POLLIN},
                                {requests_.get(), POLLIN},
                                {hears_opens ? kept_.reports() : -1, POLLIN},
                                {official_.descriptor(), POLLIN}};
      for (const int descriptor : node_.descriptors()) {
        waits.push_back({descriptor, POLLIN});
      }
      const std::size_t first_listener = waits.size();
      for (const int listener : services_.listeners()) {
        waits.push_back({listener, POLLIN});
      }
      const auto deadline =
          std::min({time_limit(), last_moment_, disk_.next_look(), official_.deadline(),
                    hears_opens ? Clock::time_point::max() : kept_.next_read()});
      ::poll(waits.data(), waits.size(), milliseconds_until(deadline));
      if (waits[0].revents != 0 || Clock::now() >= disk_.next_look()) guard_disk();
      if (waits[0].revents != 0) return wait_for_child(init_);
      if (waits[1].revents != 0) take_signal(signals);
      if (const auto signal = node_.serve()) stop(*signal);
      official_.serve();
      if (waits[2].revents != 0 &&
          !serve_store_request(entry_, requests_, sandbox_, process_, holds_)) {
        requests_.reset();
      }
      if (waits[3].revents != 0) kept_.read_reports();
      start_services(std::span(waits).subspan(first_listener));
      keep_limits();
    }
  }

 private:
  void keep_limits() {
    if (node_.take_loss_of_gpu_service() && !is_readable(process_.get())) {
      give_up("The job's GPU service has ended.");
    }
    if (Clock::now() >= time_limit()) {
      time_limit_ = Clock::time_point::max();
      stop(time_limit_signal);
    }
    if (has_passed(last_moment_)) stop(kill_signal);
  }

  void start_services(std::span<const pollfd> listeners) {
    for (const pollfd& wait : listeners) {
      if (wait.revents != 0) services_.start(wait.fd, process_);
    }
  }

  void take_signal(const Fd& signals) {
    signalfd_siginfo info{};
    if (::read(signals.get(), &info, sizeof info) != sizeof info) return;
    const auto signal = static_cast<int>(info.ssi_signo);
    const auto sender = static_cast<pid_t>(info.ssi_pid);
    if (signal != SIGCHLD) {
      stop(signal);
    } else if (sender != init_) {
      ::waitpid(sender, nullptr, WNOHANG);
    }
  }

  void guard_disk() {
    if (const auto room = disk_.look(); !room) give_up(room.error().message);
  }

  void give_up(const std::string& why) {
    stop(kill_signal);
    // Not fmt::print, which throws if the disk is already full.
    std::ignore = write_all(STDERR_FILENO, why + "\n");
  }

  void stop(int signal) {
    signal_process(process_, signal);
    if (signal == kill_signal) return;
    const auto allowed = signal == shutdown_signal ? 2 * spec_.stop_grace + std::chrono::seconds(5)
                                                   : spec_.cancel_timeout;
    last_moment_ = std::min(last_moment_, Clock::now() + allowed);
  }

  // It stands still while the job waits for GPUs.
  [[nodiscard]] Clock::time_point time_limit() const {
    const GpuReport& gpus = node_.gpu_report();
    const bool counts =
        time_limit_ != Clock::time_point::max() && gpus.demand.wait == GpuWait::none;
    return counts ? time_limit_ + gpus.waited : Clock::time_point::max();
  }

  // A deadline passes once.
  static bool has_passed(Clock::time_point& deadline) {
    if (Clock::now() < deadline) return false;
    deadline = Clock::time_point::max();
    return true;
  }

  const EntryPoints& entry_;
  const Sandbox& sandbox_;
  const HostSpec& spec_;
  pid_t init_;
  Fd process_;
  Fd requests_;
  StoreHolds& holds_;
  SideServices& services_;
  DiskGuard& disk_;
  kept::KeptCaches& kept_;
  NodeLink& node_;
  OfficialLink& official_;
  Clock::time_point time_limit_ = Clock::time_point::max();
  // When a job that was told to stop is killed.
  Clock::time_point last_moment_ = Clock::time_point::max();
};

int report(const Error& error) {
  fmt::print(stderr, "{}\n", error.message);
  return EXIT_FAILURE;
}

Result<int> supervise_job(const EntryPoints& entry) {
  Fd listener(job_socket_descriptor);
  ::fcntl(listener.get(), F_SETFD, FD_CLOEXEC);
  TRY_ASSIGN(HostSpec spec, take_host_spec());
  kept::KeptCaches kept(spec, volume_folder);
  JobPaths paths(spec);
  TRY_ASSIGN(const auto sandbox, Sandbox::prepare(spec, paths, kept));
  SideServices services(entry, *sandbox);
  TRY(services.add_host_ports());
  TRY_ASSIGN(Pipe lookups, make_pipe(O_NONBLOCK));
  TRY_ASSIGN(const int cache_port, services.add_caches(lookups.write));
  TRY_ASSIGN(GpuService gpus, GpuService::prepare(*sandbox));
  TRY_ASSIGN(const auto addresses,
             engine::add_service(entry, *sandbox, gpus.line_for_filters(), {cache_port}, services));
  TRY(services.add_compilers());
  TRY_ASSIGN(ToolsLine tools, services.add_tools());
  TRY_ASSIGN(debug::PreparedBroker broker, debug::prepare_broker(spec));
  services.add(std::move(broker.service));

  TRY_ASSIGN(StoreChannel channel, make_store_channel());
  TRY_ASSIGN(StoreHolds holds, StoreHolds::make());
  SocketPair official_line;
  if (spec.official.is_used()) {
    TRY_ASSIGN(official_line, make_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK));
  }
  WorkerLines lines{std::move(channel.job_end), std::move(tools),
                    std::move(broker.lines),    std::move(lookups.read),
                    gpus.take_workers_line(),   std::move(official_line.second)};
  const auto first_process = [&](const Result<>& entered) {
    if (!entered) return report(entered.error());
    gpus.set_up_as_job();
    close_all_but({journal_descriptor, worker_spec_descriptor, proxies_descriptor,
                   lines.store.get(), lines.tools.channel.get(), lines.debug.broker.get(),
                   lines.debug.attach.get(), lines.debug.parked.get(), lines.cache_lookups.get(),
                   lines.gpus.get(), lines.official.get()});
    return entry.run_job(spec, paths, addresses, lines);
  };
  TRY_ASSIGN(const pid_t init,
             sandbox->start([&] { return gpus.set_up_as_root(); }, first_process));
  ::close(worker_spec_descriptor);
  gpus.start(services, init);
  DiskGuard disk(spec, paths, init, sandbox->volume_additions());
  lines.store.reset();
  // The line to the debug broker stays open here, or the worker's end would start it.
  lines.debug.attach.reset();
  NodeLink node(std::move(listener), std::move(broker.notices), gpus.take_supervisors_line());
  // The services that go by the identity start at their first use, which comes after this.
  const auto admit = [&](const Admission& admission) {
    spec.identity = admission.identity;
    spec.kept = admission.kept;
    spec.official.awaits_admission = false;
    kept.hold_layers();
    paths = JobPaths(spec);
    auto mounted = sandbox->admit(open_process(init));
    disk.add_stores(spec, paths, sandbox->volume_additions());
    return mounted;
  };
  OfficialLink official(std::move(official_line.first), node, spec.official.timeout, admit);
  const int status = Supervisor(entry, *sandbox, init, std::move(channel.supervisor_end), holds,
                                services, disk, kept, node, official)
                         .run();
  services.wait_for_all();
  kill_descendants();
  disk.clear_up();
  warm::take_back_trees(spec, holds);
  // A job that was killed must give its GPUs back at once, and may have filled the disk.
  const auto ending = kept::ending_of(status);
  if (!ending) return status;
  kept.keep(entry, paths, sandbox->user(), *ending);
  return EXIT_SUCCESS;
}

}  // namespace

int supervise(const EntryPoints& entry) {
  ::prctl(PR_SET_NAME, "gpu-runner");
  ::umask(022);
  // The daemon's folder may be hidden from the job, or unmounted while the job runs.
  if (::chdir("/") != 0) return EXIT_FAILURE;
  wait_for_job_if_preforked();
  adopt_orphans();
  const auto status = supervise_job(entry);
  return status ? *status : report(status.error());
}

}  // namespace gpu_runner
