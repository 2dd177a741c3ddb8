// Finds what a job means by the source of a bind mount, and judges whether it may have it.
#pragma once

#include <optional>

#include "agent/sandbox/paths.hpp"
#include "agent/sandbox/user.hpp"

namespace gpu_runner::gate {

struct JobView {
  const AgentSpec& spec;
  const JobPaths& paths;
  const User& user;
  // The job's first process.
  const Fd& process;
};

struct BindSource {
  // With links resolved.
  fs::path path;
  // A detached copy of the mount, which no later change of a path affects. Empty without a sandbox.
  Fd tree;
  bool is_folder = false;
  bool read_only = false;
  // Whose files the container's user is to see as its own.
  std::optional<User> owner;
  // In a folder that the host uses too, it must not leave files as anybody else.
  bool only_as_owner = false;
  // For the client, if it gets less than it may expect.
  std::string warning;
};

enum class IfMissing { fail, make_folder };

// The job's own folders are allowed, single files that it can read, and what the pool lists.
[[nodiscard]] Result<BindSource> find_bind_source(const JobView& job, const fs::path& path,
                                                  IfMissing missing);

// A socket of the runner's choice.
[[nodiscard]] Result<BindSource> socket_source(const JobView& job, const fs::path& host_path);
[[nodiscard]] Result<BindSource> namespace_source(const Fd& which);

}  // namespace gpu_runner::gate
