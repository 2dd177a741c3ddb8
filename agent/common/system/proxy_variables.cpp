#include "agent/common/system/proxy_variables.hpp"

#include <algorithm>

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

Environment proxy_variables(const Environment& environment) {
  Environment variables;
  for (const std::string lower : {"http_proxy", "https_proxy", "no_proxy"}) {
    std::string value(trim(value_of(environment, lower)));
    if (value.empty()) value = trim(value_of(environment, to_upper(lower)));
    if (value.empty()) continue;
    variables[lower] = value;
    variables[to_upper(lower)] = value;
  }
  return variables;
}

void add_proxy_variables(Environment& variables, Environment proxy) {
  // Docker's client has added these from its settings.
  std::erase_if(variables, [&](const auto& each) {
    return proxy.contains(each.first) && proxy.at(each.first) == each.second;
  });
  std::erase_if(proxy, [&](const auto& each) {
    return variables.contains(to_lower(each.first)) || variables.contains(to_upper(each.first));
  });
  variables.merge(proxy);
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
