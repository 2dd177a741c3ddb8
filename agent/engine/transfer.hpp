// An image on its way from one engine to another, as a tar file.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "agent/common/engine/client.hpp"
#include "protocol/http/message.hpp"
#include "support/error.hpp"

namespace gpu_runner::engine {

// A small tar file of names and contents. The name of a folder ends with a slash.
[[nodiscard]] std::string pack(const std::vector<std::pair<std::string, std::string>>& files);

// Gives an engine what `save` has written, and returns its name for the image.
using Upload = std::function<Result<>(const BodySink&)>;

[[nodiscard]] Result<std::string> load_image(const container::Client& client,
                                             const Upload& archive);

[[nodiscard]] Result<> pass_body(HttpStream& from, const BodySink& sink);

}  // namespace gpu_runner::engine
