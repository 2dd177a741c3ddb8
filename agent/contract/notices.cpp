#include "agent/contract/notices.hpp"

#include <chrono>

namespace gpu_runner::debug {

fs::path attach_socket(const fs::path& job_folder) {
  return job_folder / "attach";
}

// The folder exists only once the node has had a session.
void say_that_jobs_wait(const fs::path& state_folder) {
  std::ignore = write_file(state_folder / "debug" / "jobs-wait", "", 0600);
}

bool do_jobs_wait(const fs::path& state_folder) {
  std::error_code error;
  const auto said = fs::last_write_time(state_folder / "debug" / "jobs-wait", error);
  return !error && fs::file_time_type::clock::now() - said < std::chrono::seconds(5);
}

}  // namespace gpu_runner::debug
