#include "agent/container/gate/service.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>

#include "agent/container/gate/api/gate.hpp"
#include "agent/container/gate/leftovers.hpp"

namespace gpu_runner::gate {
namespace {

constexpr std::size_t longest_address = sizeof sockaddr_un::sun_path - 1;

// A socket's address is short, and the state folder's path need not be.
std::string address_through(const Fd& folder) {
  return fmt::format("/proc/{}/fd/{}/socket", ::getpid(), folder.get());
}

Result<Fd> listen_in(const Fd& folder) {
  Fd listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  address_through(folder).copy(address.sun_path, longest_address);
  // Only its mounts lead to it, and a container's user may be anybody.
  if (::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::chmod(address.sun_path, 0666) != 0 || ::listen(listener.get(), SOMAXCONN) != 0) {
    return fail_errno("cannot make the job's socket to the container engine");
  }
  return listener;
}

// A runner without root could not delete what a container's root has written.
void open_up_files(Gate& gate) {
  for (const auto held = gate.holdings.lock(); const auto& [folder, image] : held->written) {
    const Object mount{{"Type", "bind"}, {"Source", folder.string()}, {"Target", "/written"}};
    const Object body{{"Image", image},
                      {"User", "0"},
                      {"Entrypoint", std::vector<std::string>{"chmod", "-Rf", "a+rwX", "/written"}},
                      {"Labels", gate.labels({})},
                      {"HostConfig", Object{{"Mounts", Array(1, mount)}, {"NetworkMode", "none"}}}};
    const auto made = gate.engine.call("POST", "/containers/create", body);
    if (!made) continue;
    const std::string path = "/containers/" + (*made)["Id"].string();
    if (gate.engine.call("POST", path + "/start")) {
      std::ignore = gate.engine.call("POST", path + "/wait");
    }
  }
}

int serve(const JobView& job, const fs::path& engine, const Fd& listener) {
  Gate gate(job, engine);
  const AgentSpec& spec = job.spec;
  const auto recorded = write_record(
      spec.job_folder, {engine, gate.token, spec.state_folder, spec.container_policy.image_budget});
  if (!recorded) throw std::runtime_error(recorded.error().message);
  serve_connections(listener, job.process,
                    [&](Fd client) { serve_client(gate, std::move(client)); });
  // So that the GPUs come free even if the engine has died.
  for (const auto held = gate.holdings.lock(); const Fd& process : held->processes) {
    signal_process(process, SIGKILL);
  }
  if (::geteuid() != 0) open_up_files(gate);
  // The runner may have died too, and then does this only at its next start.
  std::ignore = remove_containers(spec.job_folder);
  std::ignore = remove_mounts(spec.job_folder);
  return EXIT_SUCCESS;
}

}  // namespace

fs::path gate_socket(const AgentSpec& spec) {
  return gate_folder(spec.job_folder) / "socket";
}

std::vector<fs::path> socket_places(const AgentSpec& spec) {
  if (spec.engine_socket.empty()) return {};
  return {spec.engine_socket, "/run/docker.sock"};
}

Result<std::optional<SideService>> offer_gate(AgentSpec& spec, const JobPaths& paths,
                                              const User& user) {
  const fs::path engine = find_engine();
  if (engine.empty()) return std::nullopt;
  TRY(make_folders(gate_folder(spec.job_folder), 0700));
  TRY_ASSIGN(Fd folder, open_file(gate_folder(spec.job_folder), O_PATH));
  TRY_ASSIGN(Fd listener, listen_in(folder));
  spec.engine_socket =
      spec.sandbox.enabled ? fs::path(sandbox_provided) / "docker.sock" : gate_socket(spec);
  if (spec.engine_socket.native().size() > longest_address) {
    spec.engine_socket = address_through(folder);
    // It stays open for as long as the keeper lives.
    std::ignore = folder.release();
  }
  spec.environment.emplace("DOCKER_HOST", "unix://" + spec.engine_socket.string());
  spec.environment.emplace("DOCKER_BUILDKIT", "0");
  return SideService{std::move(listener), [&, engine](const Fd& socket, const Fd& job) {
                       return serve({spec, paths, user, job}, engine, socket);
                     }};
}

}  // namespace gpu_runner::gate
