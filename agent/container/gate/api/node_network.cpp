#include "agent/container/gate/api/node_network.hpp"

#include "agent/process/network.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

// The verdict has only variables with a value.
Environment variables_of(const Verdict& verdict) {
  Environment variables;
  for (const auto& text : verdict.config["Env"].strings()) {
    variables[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
  }
  return variables;
}

// The others keep their order, on which the policy's verdict may rest.
void set_variables(Verdict& verdict, const Environment& variables) {
  std::vector<std::string> texts = verdict.config["Env"].strings();
  std::erase_if(texts, [&](const std::string& text) {
    return variables.contains(text.substr(0, text.find('=')));
  });
  for (const auto& [name, value] : variables) {
    texts.push_back(fmt::format("{}={}", name, value));
  }
  verdict.config.set("Env", texts);
}

// One spelling from the client, even an empty one, decides for both.
Environment missing_proxy_variables(const Gate& gate, const Environment& given) {
  Environment missing = proxy_variables(gate.job.spec.environment);
  std::erase_if(missing, [&](const auto& variable) {
    return given.contains(to_lower(variable.first)) || given.contains(to_upper(variable.first));
  });
  return missing;
}

std::vector<std::string> names_of_containers(Gate& gate) {
  std::vector<std::string> names;
  for (const auto held = gate.holdings.lock(); const auto& container : held->containers) {
    names.insert(names.end(), container.host_names.begin(), container.host_names.end());
  }
  return names;
}

}  // namespace

void add_proxy_variables(Gate& gate, Verdict& verdict) {
  Environment variables = variables_of(verdict);
  variables.merge(missing_proxy_variables(gate, variables));
  exempt_from_proxy(variables, names_of_containers(gate));
  std::erase_if(variables,
                [](const auto& variable) { return !to_lower(variable.first).ends_with("_proxy"); });
  set_variables(verdict, variables);
}

void add_certificate_variables(const Gate& gate, Verdict& verdict) {
  const Environment given = variables_of(verdict);
  Environment variables;
  for (const char* name : certificate_variables) {
    const auto found = given.find(name);
    // `docker run -e NAME` passes on a path that the container lacks.
    if (found != given.end() && found->second != certificates_file(gate.job.paths)) continue;
    variables[name] = certificates_in_container;
  }
  set_variables(verdict, variables);
}

Object with_proxy_arguments(const Gate& gate, const Value& arguments) {
  Object all(KeyCase::exact);
  Environment given;
  for (const auto& [name, value] : arguments.object()) {
    all.set(name, value);
    given[name] = value.string();
  }
  for (const auto& [name, value] : missing_proxy_variables(gate, given)) {
    all.set(name, value);
  }
  return all;
}

}  // namespace gpu_runner::gate
