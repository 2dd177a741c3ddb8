// How an error ends the program.
#pragma once

#include "support/error.hpp"

namespace gpu_runner {

// Prints it on standard error, and returns the exit status for its kind.
[[nodiscard]] int report_error(const Error& error);

}  // namespace gpu_runner
