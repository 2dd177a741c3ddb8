#include "agent/engine/instance.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "agent/common/engine/client.hpp"
#include "agent/common/engine/host_engine.hpp"
#include "agent/common/system/fork.hpp"
#include "agent/common/system/mounts.hpp"
#include "protocol/http/node_network.hpp"
#include "protocol/value/json.hpp"
#include "support/channel.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view run_folder = "/run/engine";

// Of the host's daemon.json: where images come from, and which addresses the site leaves free.
constexpr std::array operators_settings{"registry-mirrors",
                                        "insecure-registries",
                                        "max-concurrent-downloads",
                                        "default-shm-size",
                                        "dns",
                                        "dns-opts",
                                        "dns-search",
                                        "bip",
                                        "default-address-pools"};

constexpr std::string_view containerd_settings = R"(version = 2
root = "{0}/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs"]
grpc.address = "{1}/containerd.sock"
)";

// Docker 20.10 tells runc to join dockerd's network, where later versions leave it in containerd's.
constexpr std::string_view runc_in_callers_network = R"(#!/bin/sh
case " $* " in *" create "*) sed -i 's|,{"type":"network","path":"[^"]*"}||' config.json ;; esac
exec runc "$@"
)";

// A user namespace can load no AppArmor profile and give no SELinux label.
constexpr std::string_view podman_settings = R"([containers]
default_ulimits = []
http_proxy = false
keyring = false
label = false
apparmor_profile = "unconfined"
log_driver = "k8s-file"
netns = "bridge"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{0}/libpod"
image_copy_tmp_dir = "{1}/tmp"
hooks_dir = ["{0}/hooks"]
[network]
network_backend = "netavark"
network_config_dir = "{0}/networks"
)";

constexpr std::string_view podman_storage = R"([storage]
driver = "overlay"
runroot = "{0}/storage"
graphroot = "{1}/data"
# A layer that comes in parts has no id by which the node could store it.
[storage.options.pull_options]
enable_partial_images = "false"
)";

fs::path in_run(std::string_view name) {
  return fs::path(run_folder) / name;
}

Result<> replace_by_own(const fs::path& folder, std::string_view left_out = {}) {
  if (!is_folder(folder)) return {};
  std::vector<PendingMount> entries;
  for (const auto& name : list_folder(folder)) {
    auto entry = DetachedMount::unchanged(folder / name);
    if (entry && name != left_out) entries.push_back({std::move(*entry), folder / name});
  }
  TRY(mount_new("tmpfs", folder, "mode=755"));
  for (const auto& [entry, place] : entries) {
    TRY(entry.attach(place));
  }
  return {};
}

// As Docker does by itself, it takes plain HTTP from the loopback.
std::string podman_registries() {
  const std::string named = environment_variable("CONTAINERS_REGISTRIES_CONF");
  std::string text =
      read_file(named.empty() ? "/etc/containers/registries.conf" : named).value_or("");
  // The old format cannot be mixed with this one.
  if (contains(text, "\n[registries.")) return text;
  for (const char* host : {"localhost", "127.0.0.1"}) {
    if (contains(text, fmt::format("\"{}\"", host))) continue;
    text += fmt::format("\n[[registry]]\nlocation = \"{}\"\ninsecure = true\n", host);
  }
  return text;
}

std::string last_words(const fs::path& log) {
  const auto lines = split(trim(read_file(log).value_or("")), '\n');
  return lines.empty() ? "it said nothing" : lines.back();
}

}  // namespace

Result<> make_room_for_engine() {
  TRY(replace_by_own("/run", "lock"));
  TRY(make_folders("/run/lock", 01777));
  TRY(make_folders(in_run("hooks")));
  // Docker 20.10 makes itself a key there.
  TRY(replace_by_own("/etc/docker", "key.json"));
  return is_folder("/var/lib/containers") ? mount_new("tmpfs", "/var/lib/containers", "mode=755")
                                          : Result<>();
}

fs::path Instance::socket() {
  return in_run("socket");
}

fs::path Instance::hooks() {
  return in_run("hooks");
}

// Docker's containers are children of containerd, which stays in the caller's network.
fs::path Instance::socket_in_callers_network() const {
  const bool has_second = options_.program.kind == Kind::podman && options_.network >= 0;
  return has_second ? in_run("second-socket") : socket();
}

Result<> Instance::start() {
  if (is_running()) return {};
  // Said once. After a silent restart, a step would go on without its output.
  if (!std::exchange(servers_, {}).empty()) {
    return fail("{} has ended, and starts again for the next request",
                options_.program.path.filename().string());
  }
  TRY(make_folders(options_.folder / "tmp", 01777));
  if (!options_.ca_pem.empty()) {
    const std::string usual = read_file(system_certificates_file()).value_or("");
    TRY(write_file(in_run("certificates.pem"), options_.ca_pem + "\n" + usual));
  }
  const auto started = options_.program.kind == Kind::docker ? start_docker() : start_podman();
  if (started) return {};
  servers_.clear();
  return fail("{} does not start: {}", options_.program.path.filename().string(),
              started.error().message);
}

bool Instance::is_running() const {
  const auto has_ended = [](const Process& server) { return is_readable(server.exit_fd()); };
  return !servers_.empty() && std::ranges::none_of(servers_, has_ended);
}

void Instance::stop() {
  for (Process& server : servers_) {
    ::kill(server.id(), SIGTERM);
    if (is_readable(server.exit_fd(), 20'000)) server.wait();
  }
  servers_.clear();
}

Result<> Instance::start_docker() {
  const fs::path containerd = in_run("containerd.sock");
  // Left to dockerd, this takes a second longer.
  if (!containerd_ || is_readable(containerd_->exit_fd())) {
    const fs::path file = in_run("containerd.toml");
    TRY(write_file(file, fmt::format(containerd_settings, options_.folder.string(), run_folder)));
    TRY_ASSIGN(Process process, launch({"containerd", "--config", file}, containerd, -1));
    containerd_.emplace(std::move(process));
  }
  Object settings{{"data-root", data().string()},
                  {"exec-root", in_run("docker").string()},
                  {"containerd", containerd.string()},
                  {"hosts", Array(1, "unix://" + socket().string())},
                  {"group", "root"},
                  {"storage-driver", "overlay2"},
                  {"live-restore", true},
                  {"exec-opts", Array(1, "native.cgroupdriver=cgroupfs")},
                  {"builder", Object{{"gc", Object{{"enabled", true}}}}},
                  {"features", Object{{"containerd-snapshotter", false}, {"cdi", true}}}};
  if (options_.network >= 0) {
    const fs::path runtime = options_.folder / host_network_runtime;
    TRY(write_file(runtime, runc_in_callers_network, 0755));
    settings.set("runtimes", Object{{host_network_runtime, Object{{"path", runtime.string()}}}});
  }
  if (options_.purpose == Purpose::images) {
    settings.merge({{"bridge", "none"},
                    {"iptables", false},
                    {"ip6tables", false},
                    {"ip-forward", false},
                    {"ip-masq", false}});
  }
  const Value hosts =
      parse_json(read_file("/etc/docker/daemon.json").value_or("")).value_or(Value());
  for (const char* name : operators_settings) {
    const bool clashes = options_.purpose == Purpose::images && std::string_view(name) == "bip";
    if (!hosts[name].is_null() && !clashes) settings.set(name, hosts[name]);
  }
  TRY(write_file(in_run("daemon.json"), to_json(settings)));
  ::unlink("/run/docker.pid");
  TRY_ASSIGN(Process dockerd,
             launch({options_.program.path, "--config-file", in_run("daemon.json")}, socket(),
                    options_.network));
  servers_.push_back(std::move(dockerd));
  // It listens long before it is ready.
  if (container::Client::brief(socket()).open({.target = "/_ping"})) return {};
  return fail("{}", last_words(options_.folder / "log"));
}

// Podman keeps nothing in memory, so two of them can serve one store.
Result<> Instance::start_podman() {
  const std::string folder = options_.folder;
  TRY(write_file(in_run("containers.conf"), fmt::format(podman_settings, run_folder, folder)));
  TRY(write_file(in_run("storage.conf"), fmt::format(podman_storage, run_folder, folder)));
  TRY(write_file(in_run("registries.conf"), podman_registries()));
  const auto serve = [&](const fs::path& place, int network) -> Result<> {
    const std::vector<std::string> arguments{options_.program.path, "system", "service", "--time=0",
                                             "unix://" + place.string()};
    TRY_ASSIGN(Process server, launch(arguments, place, network));
    servers_.push_back(std::move(server));
    return {};
  };
  TRY(serve(socket(), options_.network));
  return options_.network < 0 ? Result<>() : serve(socket_in_callers_network(), -1);
}

Result<Process> Instance::launch(std::vector<std::string> arguments, const fs::path& socket,
                                 int network) const {
  Command command{std::move(arguments), options_.proxy, "/"};
  // With `container`, Docker leaves AppArmor alone.
  command.environment.insert({{"PATH", engine_search_path()},
                              {"HOME", std::string(run_folder)},
                              {"XDG_RUNTIME_DIR", std::string(run_folder)},
                              {"TMPDIR", options_.folder / "tmp"},
                              {"container", "gpu-runner"},
                              {"CONTAINERS_CONF", in_run("containers.conf")},
                              {"CONTAINERS_STORAGE_CONF", in_run("storage.conf")},
                              {"CONTAINERS_REGISTRIES_CONF", in_run("registries.conf")}});
  if (!options_.ca_pem.empty()) command.environment["SSL_CERT_FILE"] = in_run("certificates.pem");
  const fs::path log = options_.folder / "log";
  TRY_ASSIGN(const Fd output, open_file(log, O_WRONLY | O_CREAT | O_APPEND));
  ::unlink(socket.c_str());
  std::optional<Process> process;
  TRY(on_a_thread([&]() -> Result<> {
    if (network >= 0 && ::setns(network, CLONE_NEWNET) != 0) return fail_errno("it has no network");
    TRY_ASSIGN(Process started, Process::start(command, {-1, output.get(), output.get()}));
    process.emplace(std::move(started));
    return {};
  }));
  for (const auto end = container::Clock::now() + 2min; !connect_at(socket);) {
    if (is_readable(process->exit_fd(), 2) || container::Clock::now() > end) {
      return fail("{}", last_words(log));
    }
  }
  return std::move(*process);
}

}  // namespace gpu_runner::engine
