// From an evaluated `container:`, or one of `services:`, to a request.
#pragma once

#include "agent/worker/container/api/image.hpp"
#include "agent/worker/container/api/lifetime.hpp"
#include "agent/worker/job/facts.hpp"

namespace gpu_runner::container {

// Empty means no container.
[[nodiscard]] std::string image_of(const Value& definition);

// Reads the files that its options name.
[[nodiscard]] Result<Request> read_definition(const Value& definition, const JobFacts& facts);

// `credentials` may be null.
[[nodiscard]] WantedImage wanted_image(const std::string& name, const Value& credentials,
                                       const JobFacts& facts);

}  // namespace gpu_runner::container
