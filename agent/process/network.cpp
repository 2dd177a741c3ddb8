#include "agent/process/network.hpp"

#include <algorithm>
#include <set>

#include "agent/contract/spec.hpp"
#include "protocol/http/node_network.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::string value_of(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

std::string extended(const std::string& list, const std::vector<std::string>& hosts) {
  // To curl, a star means nothing within a list.
  if (list == "*") return list;
  std::vector<std::string> entries = split(list, ',');
  for (const auto& host : hosts) {
    if (std::ranges::count(entries, host) == 0) entries.push_back(host);
  }
  return join(entries, ",");
}

}  // namespace

void join_node_network(AgentSpec& spec) {
  // The proxy has come in this process's environment.
  set_node_network({.ca_pem = spec.node_ca_pem});
  spec.job.origin.ca_pem += spec.node_ca_pem;
  // Programs differ in the letter case that they read.
  spec.environment.merge(proxy_variables(spec.environment));
  exempt_from_proxy(spec.environment, {"localhost", "127.0.0.1", "::1"});
}

fs::path certificates_file(const JobPaths& paths) {
  return paths.temp() / "_certificates.pem";
}

std::string certificate_bundle(const AgentSpec& spec) {
  std::set<std::string> files{system_certificates_file()};
  for (const char* name : certificate_variables) {
    files.insert(value_of(spec.environment, name));
  }
  std::string bundle = spec.job.origin.ca_pem;
  for (const auto& file : files) {
    bundle += "\n" + read_file(file).value_or("");
  }
  return bundle;
}

Environment proxy_variables(const Environment& environment) {
  Environment variables;
  for (const std::string lower : {"http_proxy", "https_proxy", "no_proxy"}) {
    std::string value = value_of(environment, lower);
    if (value.empty()) value = value_of(environment, to_upper(lower));
    if (value.empty()) continue;
    variables[lower] = value;
    variables[to_upper(lower)] = value;
  }
  return variables;
}

void add_proxy_variables(Environment& variables, const AgentSpec& spec) {
  Environment own = proxy_variables(spec.environment);
  // Docker's client has added these from its settings.
  std::erase_if(variables, [&](const auto& each) {
    return own.contains(each.first) && own.at(each.first) == each.second;
  });
  std::erase_if(own, [&](const auto& each) {
    return variables.contains(to_lower(each.first)) || variables.contains(to_upper(each.first));
  });
  variables.merge(own);
}

Result<> tell_docker_the_proxy(const fs::path& home, const AgentSpec& spec) {
  const Environment own = proxy_variables(spec.environment);
  const fs::path file = home / ".docker/config.json";
  if (spec.engine_socket.empty() || path_exists(file)) return {};
  if (!own.contains("http_proxy") && !own.contains("https_proxy")) return {};
  const Object proxy{{"httpProxy", value_of(own, "http_proxy")},
                     {"httpsProxy", value_of(own, "https_proxy")},
                     {"noProxy", value_of(own, "no_proxy")}};
  TRY(make_folders(file.parent_path()));
  return write_file(file, to_json(Object{{"proxies", Object{{"default", proxy}}}}));
}

void exempt_from_proxy(Environment& environment, const std::vector<std::string>& hosts) {
  const Environment given = proxy_variables(environment);
  if (!given.contains("http_proxy") && !given.contains("https_proxy")) return;
  for (const char* name : {"no_proxy", "NO_PROXY"}) {
    const std::string own = value_of(environment, name);
    environment[name] = extended(own.empty() ? value_of(given, name) : own, hosts);
  }
}

}  // namespace gpu_runner
