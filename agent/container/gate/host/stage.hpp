// Where the engine finds the sources of a job's bind mounts.
//
// A job can swap any of its paths for a link at any time, so the engine gets none of them. Each
// source is mounted at a place that only root can change, and the engine binds that.
#pragma once

#include <map>
#include <mutex>

#include "agent/container/gate/host/bind_source.hpp"

namespace gpu_runner::gate {

class Stage {
 public:
  explicit Stage(fs::path folder) : folder_(std::move(folder)) {}

  // A new, empty place for it. Without a sandbox, its own path.
  [[nodiscard]] Result<fs::path> reserve(const BindSource& source);
  // Mounts it there. In that mount the source's owner and `user` swap ids, so what one side creates
  // is the other's too. Where the file system cannot do that, owners show as they are.
  [[nodiscard]] Result<> show(const BindSource& source, const fs::path& place, const User& user);
  void release(const fs::path& place);

  // Unmounts all places, also those of a process that was killed.
  [[nodiscard]] static Result<> clear(const fs::path& folder);

 private:
  [[nodiscard]] const Fd& mapping_for(const BindSource& source, const User& user);

  fs::path folder_;
  std::mutex mutex_;
  int reserved_ = 0;
  int in_use_ = 0;
  // User namespaces, by their maps.
  std::map<std::string, Fd> mappings_;
};

}  // namespace gpu_runner::gate
