// Finds what the source of a container's mount means in a job's own engine.
#pragma once

#include "agent/supervisor/engine/user_views.hpp"
#include "agent/worker/engine/request.hpp"

namespace gpu_runner::engine {

// For any number of threads.
class MountSources {
 public:
  MountSources(const JobEngine& engine, const JobPaths& paths) : engine_(engine), paths_(paths) {}

  // `image` is the engine's description of it, and `client` the socket of the request.
  [[nodiscard]] Result<> fit(CreateRequest& request, const container::Client& engine,
                             const Value& image, int client);

 private:
  [[nodiscard]] Result<const UserView*> view_for(const User& user);

  const JobEngine& engine_;
  const JobPaths& paths_;
  std::mutex mutex_;
  std::map<std::pair<uid_t, gid_t>, UserView> views_;
};

// Unless the request has a mount there.
void add_mount(CreateRequest& request, const fs::path& source, const std::string& target);

}  // namespace gpu_runner::engine
