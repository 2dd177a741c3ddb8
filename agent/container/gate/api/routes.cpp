// Which handler gets which request. What is not listed here never reaches the engine.
#include <algorithm>
#include <array>

#include "agent/container/gate/api/handlers.hpp"
#include "agent/container/gate/judge/fields.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

Answer<> pass_on(const Request& request) {
  return request.exchange.forward(request.exchange.target(request.exchange.path()));
}

// The rest tells of other jobs, and of the host's proxies with their passwords.
Answer<> describe_engine(const Request& request) {
  TRY_ASSIGN(const Value info, request.gate.engine.call("GET", request.exchange.target("/info")));
  Object shown;
  Fields(info).copy({"Architecture", "CgroupDriver", "CgroupVersion", "DefaultRuntime", "Driver",
                     "IndexServerAddress", "KernelVersion", "MemTotal", "MemoryLimit", "NCPU",
                     "OSType", "OperatingSystem", "Runtimes", "SecurityOptions", "ServerVersion"},
                    shown);
  return request.exchange.reply(200, shown);
}

// The engine only tries the credentials; it is the client that keeps them.
Answer<> log_in(const Request& request) {
  TRY_ASSIGN(const Value body, request.exchange.json_body());
  Object login;
  Fields(body).copy({"username", "password", "serveraddress", "identitytoken", "registrytoken"},
                    login);
  return request.exchange.forward(request.exchange.target("/auth"), login);
}

// Images go with the job or by the node's budget.
Answer<> prune_nothing(const Request& request) {
  return request.exchange.reply(200, Object{{"SpaceReclaimed", 0}});
}

Answer<> refuse_buildkit(const Request& /*request*/) {
  return deny(403, "jobs cannot use BuildKit; build with DOCKER_BUILDKIT=0");
}

struct Route {
  std::string_view methods;
  // "*" stands for a name, which may hold slashes.
  std::string_view pattern;
  Answer<> (*handle)(const Request&);
};

constexpr auto routes = std::to_array<Route>({
    {"GET HEAD", "/_ping", pass_on},
    {"GET", "/version", pass_on},
    {"GET", "/info", describe_engine},
    {"POST", "/auth", log_in},

    {"GET", "/containers/json", list_containers},
    {"POST", "/containers/create", create_container},
    {"POST", "/containers/prune", prune_containers},
    {"GET", "/containers/*/json", inspect_container},
    {"POST", "/containers/*/start", start_container},
    {"POST", "/containers/*/restart", start_container},
    {"POST", "/containers/*/rename", rename_container},
    {"POST", "/containers/*/exec", create_exec},
    {"PUT", "/containers/*/archive", copy_to_container},
    {"GET HEAD", "/containers/*/archive", pass_to_container},
    {"GET", "/containers/*/changes", pass_to_container},
    {"GET", "/containers/*/export", pass_to_container},
    {"GET", "/containers/*/logs", pass_to_container},
    {"GET", "/containers/*/stats", pass_to_container},
    {"GET", "/containers/*/top", pass_to_container},
    {"POST", "/containers/*/attach", pass_to_container},
    {"POST", "/containers/*/kill", pass_to_container},
    {"POST", "/containers/*/resize", pass_to_container},
    {"POST", "/containers/*/stop", pass_to_container},
    {"POST", "/containers/*/wait", wait_for_container},
    {"DELETE", "/containers/*", remove_container},
    {"GET", "/exec/*/json", pass_to_exec},
    {"POST", "/exec/*/resize", pass_to_exec},
    {"POST", "/exec/*/start", pass_to_exec},

    {"GET", "/images/json", list_images},
    {"POST", "/images/create", pull_image},
    {"POST", "/images/prune", prune_nothing},
    {"GET", "/images/*/json", inspect_image},
    {"GET", "/images/*/history", image_history},
    {"POST", "/images/*/tag", tag_image},
    {"POST", "/images/*/push", push_image},
    {"DELETE", "/images/*", remove_image},
    {"POST", "/build", build_image},
    {"POST", "/build/prune", prune_nothing},
    {"POST", "/session", refuse_buildkit},
    {"POST", "/grpc", refuse_buildkit},

    {"GET", "/networks", list_networks},
    {"POST", "/networks/create", create_network},
    {"POST", "/networks/prune", prune_networks},
    {"POST", "/networks/*/connect", connect_network},
    {"POST", "/networks/*/disconnect", connect_network},
    {"GET DELETE", "/networks/*", pass_to_network},
    {"GET", "/volumes", list_volumes},
    {"POST", "/volumes/create", create_volume},
    {"POST", "/volumes/prune", prune_volumes},
    {"GET DELETE", "/volumes/*", pass_to_volume},
});

// Gives what stands for the "*".
std::optional<std::string> match(std::string_view pattern, std::string_view path) {
  const auto star = pattern.find('*');
  if (star == std::string_view::npos) {
    return pattern == path ? std::optional<std::string>("") : std::nullopt;
  }
  if (path.size() < pattern.size() || !path.starts_with(pattern.substr(0, star)) ||
      !path.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return std::string(path.substr(star, path.size() - pattern.size() + 1));
}

Answer<> route(Gate& gate, Exchange& exchange) {
  for (const auto& [methods, pattern, handle] : routes) {
    auto name = match(pattern, exchange.path());
    if (!name || std::ranges::count(split(methods, ' '), exchange.method()) == 0) continue;
    return handle({gate, exchange, std::move(*name)});
  }
  // `docker inspect` tries every kind of thing, and goes on only after a 404.
  return deny(exchange.method() == "GET" ? 404 : 403,
              "gpu-runner does not pass {} {} on to the container engine", exchange.method(),
              exchange.path());
}

}  // namespace

void serve_client(Gate& gate, Fd connection) {
  HttpStream client(std::move(connection));
  while (auto head = client.read_request().value_or(std::nullopt)) {
    Exchange exchange(client, std::move(*head), gate.engine, gate.prefix);
    if (!exchange.finish(route(gate, exchange))) break;
  }
}

}  // namespace gpu_runner::gate
