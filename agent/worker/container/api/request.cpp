#include "agent/worker/container/api/request.hpp"

#include "agent/worker/container/api/exec.hpp"

namespace gpu_runner::container {

Value Request::body() const {
  Object all = config;
  all.set("Env", assignments(environment));
  all.set("Labels", labels);
  all.set("HostConfig", host);
  if (!health.empty()) all.set("Healthcheck", health);
  const std::string& network = host["NetworkMode"].string();
  const bool has_names = network != "host" && network != "none" && network != "bridge" &&
                         !network.starts_with("container:");
  if (!aliases.empty() && has_names) {
    const Object endpoints{{network, Object{{"Aliases", aliases}}}};
    all.set("NetworkingConfig", Object{{"EndpointsConfig", endpoints}});
  }
  return all;
}

void append(Object& object, const std::string& key, Value item) {
  Array items = object[key].array();
  items.push_back(std::move(item));
  object.set(key, std::move(items));
}

void put(Object& object, const std::string& key, std::string name, Value value) {
  Object entries(KeyCase::exact);
  entries.merge(object[key].object());
  entries.set(std::move(name), std::move(value));
  object.set(key, std::move(entries));
}

}  // namespace gpu_runner::container
