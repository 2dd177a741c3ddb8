// What must be true of any container that the default policy lets through.
#pragma once

#include "protocol/value/value.hpp"

namespace gpu_runner::fuzz {

// Judges the body of a request to create a container, and of one to run a command in it.
void check_judgement(const Value& body);

}  // namespace gpu_runner::fuzz
