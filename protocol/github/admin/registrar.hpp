// Adds, finds and removes lasting runners, by whichever of its two flows the server chooses.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/github/admin/tenant.hpp"
#include "protocol/github/auth/identity.hpp"

namespace gpu_runner {

struct KnownRunner {
  std::int64_t id = 0;
  std::vector<std::string> labels;
  // As the server gave it.
  Value record;
};

struct NewRunner {
  std::string name;
  std::vector<std::string> labels;
  std::int64_t group = 0;
  RsaKey key;
  std::string protocol_version;
  // The runner of that name whose place it takes.
  std::optional<KnownRunner> replaces;
};

class Registrar {
 public:
  virtual ~Registrar() = default;

  // An empty name means the default group. The error for an unknown one lists those there are.
  virtual Task<GitHubResult<std::int64_t>> find_group(std::string name) = 0;
  virtual Task<GitHubResult<std::optional<KnownRunner>>> find(std::string name) = 0;
  // Tried once, since a second try would meet the runner that the first one made.
  virtual Task<GitHubResult<Identity>> add(NewRunner runner) = 0;
  // A runner that is gone already is no error.
  virtual Task<GitHubResult<>> remove(std::int64_t id) = 0;
};

Task<GitHubResult<std::unique_ptr<Registrar>>> open_registrar(GitHubCaller caller, Site site,
                                                              OwnerCredential credential,
                                                              Purpose purpose, Retry retry);

// The runner of this name in a list from the server.
[[nodiscard]] std::optional<KnownRunner> runner_named(std::string_view name, const Array& records);

// The names in a record's "labels".
[[nodiscard]] std::vector<std::string> label_names(const Value& record);

}  // namespace gpu_runner
