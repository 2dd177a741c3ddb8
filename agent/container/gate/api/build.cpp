// Builds, with the engine's classic builder. BuildKit takes its orders over a protocol of its own.
#include <algorithm>
#include <set>

#include "agent/container/gate/api/handlers.hpp"
#include "agent/container/gate/api/node_network.hpp"
#include "agent/container/gate/images/archives.hpp"
#include "agent/container/gate/images/dockerfile.hpp"
#include "agent/container/gate/leftovers.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

Value json_parameter(const Exchange& exchange, std::string_view name) {
  return parse_json(exchange.parameter(name), KeyCase::exact).value_or(Value());
}

// A build carries the credentials for all registries, and a pull takes those for one.
std::string login_for(const Exchange& exchange, const Reference& name) {
  const std::string header = exchange.header("X-Registry-Config");
  const auto text = from_base64(replace_all(replace_all(header, "-", "+"), "_", "/"));
  const Value logins = parse_json(text.value_or("")).value_or(Value());
  for (const auto& [address, login] : logins.object()) {
    if (registry_domain(address) != name.domain) continue;
    return replace_all(replace_all(to_base64(to_json(login)), "+", "-"), "/", "_");
  }
  return {};
}

bool is_own_build(const Gate& gate, const Value& image) {
  return image["Config"]["Labels"][build_label].string() == gate.token;
}

// ENV replaces only the first, and the vendors' tools obey the last.
bool repeats_gpu_variable(const Value& image) {
  std::set<std::string> seen;
  return std::ranges::any_of(image["Config"]["Env"].strings(), [&](const std::string& variable) {
    const std::string name = variable.substr(0, variable.find('='));
    return name.ends_with("_VISIBLE_DEVICES") && !seen.insert(name).second;
  });
}

Answer<std::string> choose_base(const Request& request, const std::string& text) {
  auto image = find_image(request.gate, text);
  const bool refresh =
      image && request.exchange.flag("pull") && !is_own_build(request.gate, *image);
  if (refresh || (!image && image.error().status == 404)) {
    TRY_ASSIGN(const Reference name, parse_reference(text));
    image = pull_quietly(request, name, login_for(request.exchange, name));
  }
  TRY(image);
  // The engine would look up by itself the images that these name.
  const auto refuse = [&](const std::string&) -> Answer<std::string> {
    return deny(403, "{} has an ONBUILD that copies from another image", text);
  };
  TRY_ASSIGN(const Terms terms, request.gate.terms());
  const BuildTerms none{.image = refuse, .hides_gpus = terms.obeys_gpu_variables};
  for (const auto& trigger : (*image)["Config"]["OnBuild"].strings()) {
    TRY(rewrite_dockerfile("ONBUILD " + trigger, none));
  }
  if (terms.obeys_gpu_variables && repeats_gpu_variable(*image)) {
    return deny(403, "{} names its GPUs twice; build on an image that does not", text);
  }
  const std::string& id = (*image)["Id"].string();
  return id.substr(id.find(':') + 1);
}

Answer<BuildTerms> build_terms(const Request& request) {
  TRY_ASSIGN(const Terms general, request.gate.terms());
  BuildTerms terms{.stage_prefix = request.gate.prefix,
                   .label = fmt::format("{}={}", build_label, request.gate.token),
                   .image = [&](const std::string& name) { return choose_base(request, name); },
                   .hides_gpus = general.obeys_gpu_variables};
  const Value arguments = json_parameter(request.exchange, "buildargs");
  for (const auto& [name, value] : arguments.object()) {
    if (value.is_string()) terms.arguments[name] = value.string();
  }
  return terms;
}

// A build's containers cannot be stripped of raw sockets, so they stay out of the host's network.
Answer<> add_network(const Request& request, const Terms& terms, Query& query) {
  std::string mode = request.exchange.parameter("networkmode");
  const bool on_host = mode == "host" && allows_namespace(terms.policy, "network");
  if (mode != "none" && !on_host) {
    TRY_ASSIGN(mode, find_network(request.gate, mode == "host" ? "" : mode));
  }
  query.emplace("networkmode", mode);
  if (!terms.podman) return {};
  const Object network{{"Name", "network"}, {"Host", on_host}, {"Path", on_host ? "" : mode}};
  query.emplace("nsoptions", to_json(Array(1, network)));
  return {};
}

Answer<Query> build_query(const Request& request) {
  const Exchange& exchange = request.exchange;
  TRY_ASSIGN(Terms terms, request.gate.terms());
  // Podman's builder takes it for its own cgroup, and kills all that is in it after each command.
  if (terms.podman && !terms.cgroup_parent.empty())
    terms.cgroup_parent += "/build-" + random_hex(4);
  Query query = exchange.parameters({"nocache", "q", "shmsize"});
  const Value arguments = json_parameter(exchange, "buildargs");
  query.emplace("buildargs", to_json(with_proxy_arguments(request.gate, arguments)));
  query.insert({{"rm", "1"}, {"forcerm", "1"}});
  // The image is found by this one when the job ends, whatever the Dockerfile has set it to.
  Object labels = judge_labels(json_parameter(exchange, "labels"));
  labels.set(std::string(build_label), request.gate.token);
  query.emplace("labels", to_json(labels));
  if (!terms.podman) query.merge(exchange.parameters({"extrahosts"}));
  if (const auto stage = exchange.parameter("target"); !stage.empty()) {
    query.emplace("target", request.gate.prefix + to_lower(stage));
  }
  TRY_ASSIGN(const Verdict plain, judge_container(Value(), terms));
  for (const char* limit : {"CgroupParent", "CpusetCpus", "CpusetMems", "Memory"}) {
    const Value& value = plain.host_config[limit];
    if (value.is_null()) continue;
    query.emplace(to_lower(limit), value.is_string() ? value.string() : to_json(value));
  }
  TRY(add_network(request, terms, query));
  return query;
}

Answer<std::vector<Reference>> wanted_names(const Exchange& exchange) {
  if (exchange.parameter("version") == "2" || !exchange.parameter("session").empty()) {
    return deny(403, "jobs cannot use BuildKit; build with DOCKER_BUILDKIT=0");
  }
  if (!exchange.parameter("remote").empty()) {
    return deny(403, "the engine fetches no build context for a job; build from a folder");
  }
  std::vector<Reference> names;
  for (const auto& [key, text] : exchange.parameters({"t"})) {
    TRY_ASSIGN(names.emplace_back(), parse_reference(text));
  }
  return names;
}

}  // namespace

Answer<> build_image(const Request& request) {
  Gate& gate = request.gate;
  Exchange& exchange = request.exchange;
  TRY_ASSIGN(const auto names, wanted_names(exchange));
  TRY_ASSIGN(const BuildTerms terms, build_terms(request));
  const std::string path = exchange.parameter("dockerfile");
  const DockerfileSwap swap{path.empty() ? "Dockerfile" : path, ".dockerfile-" + random_hex(8),
                            [&](std::string_view text) { return rewrite_dockerfile(text, terms); }};
  const std::string kept_as = fmt::format("{}{}:{}", build_repository, gate.token, ++gate.builds);
  TRY_ASSIGN(Query query, build_query(request));
  query.insert({{"t", kept_as}, {"dockerfile", swap.new_path}});
  TRY_ASSIGN(
      HttpStream engine,
      gate.engine.open_upload({.method = "POST", .target = exchange.target("/build", query)}));
  TRY(copy_context(exchange.client(), engine, swap));
  const std::string shown = names.empty() ? kept_as : names.front().short_name();
  TRY(exchange.pass_answer(engine, [&](std::string_view piece) {
    return replace_all(replace_all(piece, kept_as, shown), gate.prefix, "");
  }));
  // If the build failed, its output has said so.
  const auto image = gate.engine.call("GET", "/images/" + kept_as + "/json");
  if (!image) return {};
  gate.holdings.lock()->image_ids.insert((*image)["Id"].string());
  for (const auto& name : names) {
    name_image(gate, name, (*image)["Id"].string());
  }
  return {};
}

}  // namespace gpu_runner::gate
