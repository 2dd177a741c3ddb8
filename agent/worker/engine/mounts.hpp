// Finds what the source of a container's mount means in a job's own engine.
#pragma once

#include "agent/worker/engine/job_engine.hpp"
#include "agent/worker/engine/request.hpp"
#include "agent/worker/engine/user_view.hpp"

namespace gpu_runner::engine {

// For any number of threads.
class MountSources {
 public:
  explicit MountSources(const JobEngine& engine) : engine_(engine) {}

  // `image` is the engine's description of it, and `client` the socket of the request.
  [[nodiscard]] Result<> fit(CreateRequest& request, const container::Client& engine,
                             const Value& image, int client);

 private:
  [[nodiscard]] Result<const UserView*> view_for(const User& user);

  const JobEngine& engine_;

  std::mutex mutex_;
  std::map<std::pair<uid_t, gid_t>, UserView> views_;
};

// Unless the request has a mount there.
void add_mount(CreateRequest& request, const fs::path& source, const std::string& target);

}  // namespace gpu_runner::engine
