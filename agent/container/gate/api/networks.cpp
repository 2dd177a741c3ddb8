// A job's networks. It has its own in the place of the engine's default one.
#include "agent/container/gate/api/handlers.hpp"
#include "agent/container/gate/judge/fields.hpp"

namespace gpu_runner::gate {
namespace {

constexpr std::string_view default_network = "bridge";
// Docker has addresses for about 30, which all jobs share.
constexpr std::size_t most_networks = 8;

Answer<Value> make_network(Gate& gate, const std::string& name, Object settings) {
  TRY_ASSIGN(const Terms terms, gate.terms());
  settings.merge({{"Name", gate.prefix + name},
                  {"Driver", "bridge"},
                  {"CheckDuplicate", true},
                  {"Labels", gate.labels(settings["Labels"])}});
  // Docker keeps its networks apart without being asked.
  if (terms.podman) settings.set("Options", Object{{"isolate", "true"}});
  TRY_ASSIGN(Value made, gate.engine.call("POST", "/networks/create", settings));
  gate.holdings.lock()->networks[name] = made["Id"].string();
  return made;
}

std::optional<std::string> held_network(Gate& gate, const std::string& reference) {
  const auto held = gate.holdings.lock();
  if (held->networks.contains(reference)) return gate.prefix + reference;
  for (const auto& [name, id] : held->networks) {
    if (id.starts_with(reference)) return gate.prefix + name;
  }
  return std::nullopt;
}

}  // namespace

Answer<std::string> find_network(Gate& gate, const std::string& reference) {
  if (!reference.empty() && reference != "default" && reference != default_network) {
    if (auto found = held_network(gate, reference)) return std::move(*found);
    return deny(404, "network {} not found", reference);
  }
  const std::string name(default_network);
  const std::scoped_lock lock(gate.making_network);
  // The job may have pruned it.
  const bool exists = gate.holdings.lock()->networks.contains(name);
  if (!exists || !gate.engine.call("GET", "/networks/" + gate.prefix + name)) {
    TRY(make_network(gate, name, {}));
  }
  return gate.prefix + name;
}

Answer<> create_network(const Request& request) {
  TRY_ASSIGN(const Value body, request.exchange.json_body());
  Fields fields(body);
  const std::string name = fields.take("Name").string();
  const std::string driver = fields.take("Driver").string();
  if (!is_plain_name(name) || name == default_network || name == "default" || name == "host" ||
      name == "none") {
    return deny(400, "'{}' cannot be the name of a new network", name);
  }
  if (!driver.empty() && driver != "bridge") return deny(403, "a job's networks must be bridges");
  Object settings;
  fields.copy({"Internal", "Labels"}, settings);
  fields.drop({"CheckDuplicate", "Attachable", "EnableIPv4"});
  // Chosen addresses would become routes of the host.
  Fields addresses(fields.take("IPAM"));
  addresses.drop({"Driver"});
  if (!addresses.finish()) return deny(403, "the engine chooses a network's addresses, not a job");
  TRY(fields.finish());
  const std::scoped_lock lock(request.gate.making_network);
  TRY_ASSIGN(const std::size_t count, count_networks(request.gate));
  if (count >= most_networks) return deny(403, "this job has {} networks; remove one", count);
  TRY_ASSIGN(const Value made, make_network(request.gate, name, std::move(settings)));
  return request.exchange.reply(201, made);
}

Answer<> pass_to_network(const Request& request) {
  Exchange& exchange = request.exchange;
  TRY_ASSIGN(const std::string network, find_network(request.gate, request.name));
  TRY_ASSIGN(const Value answer,
             request.gate.engine.call(exchange.method(), exchange.target("/networks/" + network)));
  return exchange.method() == "GET" ? exchange.reply(200, answer) : exchange.reply(204);
}

Answer<> connect_network(const Request& request) {
  Gate& gate = request.gate;
  TRY_ASSIGN(const std::string network, find_network(gate, request.name));
  TRY_ASSIGN(const Value body, request.exchange.json_body());
  Fields fields(body);
  TRY_ASSIGN(const Container container, gate.container(fields.take("Container").string()));
  TRY_ASSIGN(auto aliases, judge_endpoint(fields.take("EndpointConfig")));
  aliases.push_back(container.name);
  const bool leaves = request.exchange.path().ends_with("/disconnect");
  Object change{{"Container", container.id}};
  if (!leaves) change.set("EndpointConfig", Object{{"Aliases", aliases}});
  TRY(gate.engine.call("POST", "/networks/" + network + (leaves ? "/disconnect" : "/connect"),
                       change));
  return request.exchange.reply(200);
}

}  // namespace gpu_runner::gate
