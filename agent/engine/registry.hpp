// Asks a registry whether the node's copy of an image is still the one to use. An engine that
// starts anew for each pull would fetch the manifest for that, which registries count against a
// rate limit.
#pragma once

#include "agent/common/engine/layout.hpp"

namespace gpu_runner::engine {

// JSON as the headers X-Registry-Auth and X-Registry-Config have it.
[[nodiscard]] std::string encode_login(const Value& fields);
[[nodiscard]] Result<Value> parse_login(const std::string& login);

// `login` is the value of X-Registry-Auth, which clients send also when they have no credentials.
[[nodiscard]] bool has_credentials(const std::string& login);

[[nodiscard]] bool is_on_loopback(const Reference& name);

// True only if the registry gives that image under this name, to this login. What is wrong
// otherwise, a pull will tell.
[[nodiscard]] bool is_current(const Image& image, const Reference& name, const std::string& login,
                              std::string_view ca_pem);

// True only if the registry gives another image under this name, to anybody. An error if it cannot
// be reached.
[[nodiscard]] Result<bool> has_moved(const Image& image, const Reference& name,
                                     std::string_view ca_pem);

}  // namespace gpu_runner::engine
