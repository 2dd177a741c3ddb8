// A container that is about to be created, in the terms of the Engine API.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "protocol/value/value.hpp"
#include "support/process.hpp"

namespace gpu_runner::container {

struct Request {
  // The top level of the body, and its HostConfig, Healthcheck and Labels.
  Object config;
  Object host;
  Object health;
  Object labels{KeyCase::exact};
  Environment environment;
  // Its further names in its network.
  std::vector<std::string> aliases;

  // These are no part of the body.
  std::string name;
  std::string platform;
  std::optional<PullPolicy> pull;

  [[nodiscard]] Value body() const;
};

// To the list, or the map, that `object` has under `key`.
void append(Object& object, const std::string& key, Value item);
void put(Object& object, const std::string& key, std::string name, Value value);

}  // namespace gpu_runner::container
