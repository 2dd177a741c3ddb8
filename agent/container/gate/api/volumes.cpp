// A job's volumes.
#include "agent/container/gate/api/handlers.hpp"
#include "agent/container/gate/judge/fields.hpp"
#include "support/crypto.hpp"

namespace gpu_runner::gate {

Answer<Value> provide_volume(Gate& gate, const std::string& name, const Value& labels) {
  if (!is_plain_name(name)) return deny(400, "'{}' cannot be a volume's name", name);
  return gate.engine.call("POST", "/volumes/create",
                          Object{{"Name", gate.prefix + name}, {"Labels", gate.labels(labels)}});
}

Answer<> create_volume(const Request& request) {
  TRY_ASSIGN(const Value body, request.exchange.json_body());
  Fields fields(body);
  const std::string name = fields.take("Name").string();
  const Value labels = fields.take("Labels");
  const std::string driver = fields.take("Driver").string();
  // With options, even the local driver mounts whatever it is told to.
  if ((!driver.empty() && driver != "local") || !is_default(fields.take("DriverOpts"))) {
    return deny(403, "a job's volumes have no driver or options; use -v with a path");
  }
  TRY(fields.finish());
  TRY_ASSIGN(const Value made,
             provide_volume(request.gate, name.empty() ? random_hex(16) : name, labels));
  return request.exchange.reply(201, made);
}

Answer<> pass_to_volume(const Request& request) {
  Exchange& exchange = request.exchange;
  if (!is_plain_name(request.name)) return deny(404, "no such volume: {}", request.name);
  const std::string target = exchange.target("/volumes/" + request.gate.prefix + request.name,
                                             exchange.parameters({"force"}));
  TRY_ASSIGN(const Value answer, request.gate.engine.call(exchange.method(), target));
  return exchange.method() == "GET" ? exchange.reply(200, answer) : exchange.reply(204);
}

}  // namespace gpu_runner::gate
