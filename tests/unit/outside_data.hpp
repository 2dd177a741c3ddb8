// The one rule for tests that read data from outside the repository.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "support/files.hpp"
#include "support/process.hpp"

namespace gpu_runner {

[[nodiscard]] inline fs::path outside_data() {
  const std::string given = environment_variable("GPU_RUNNER_TEST_DATA");
  return given.empty() ? "../shared/data" : given;
}

}  // namespace gpu_runner

// Skips the test if the folder is missing. In CI, where everything must be there, it fails instead.
#define NEED_OUTSIDE_DATA(folder)                                                     \
  do {                                                                                \
    if (is_folder(folder)) break;                                                     \
    const std::string why = "no " + (folder).string() + "; set GPU_RUNNER_TEST_DATA"; \
    if (environment_variable("CI") == "true") FAIL() << why;                          \
    GTEST_SKIP() << why;                                                              \
  } while (false)
