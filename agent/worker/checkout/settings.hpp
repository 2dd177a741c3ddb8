// What the inputs of a checkout step amount to.
#pragma once

#include <string>
#include <vector>

#include "agent/worker/checkout/checkout.hpp"

namespace gpu_runner {

enum class Submodules { none, direct, recursive };

struct CheckoutSsh {
  // Empty for none.
  std::string key;
  std::string known_hosts;
  bool strict = true;
  // Once the key is in its file.
  std::string command;
};

struct CheckoutSettings {
  // "owner/name".
  std::string repository;
  // The one that the token is for.
  std::string server;
  // SERVER/OWNER/NAME, or the path of a local repository.
  std::string source;
  // The repository's name on its server, which for `source` may have been rewritten.
  std::string origin_url;
  // A full name, a bare name, or empty: for the commit alone, or else for the default branch.
  std::string ref;
  // Empty for wherever the ref points now.
  std::string commit;
  std::string token;
  // Inside the workspace, without links.
  fs::path folder;
  // `folder`/.git, but for a submodule.
  fs::path git_folder;
  // Zero for the whole history of every branch and tag.
  int depth = 1;
  bool fetch_tags = false;
  bool clean = true;
  bool persist_credentials = true;
  // Empty for all files.
  std::vector<std::string> sparse_patterns;
  bool sparse_cone = true;
  // For a partial clone; empty for none.
  std::string filter;
  bool lfs = false;
  Submodules submodules = Submodules::none;
  CheckoutSsh ssh;

  [[nodiscard]] bool is_local() const { return source.starts_with('/'); }
  [[nodiscard]] bool is_over_ssh() const { return !ssh.key.empty() && !is_local(); }
  [[nodiscard]] bool is_submodule() const { return git_folder != folder / ".git"; }
  [[nodiscard]] bool is_on_server(const std::string& url) const;
};

[[nodiscard]] Result<CheckoutSettings> read_checkout_settings(const CheckoutTask& task);

// Inputs that actions/checkout does not have.
[[nodiscard]] std::vector<std::string> unknown_checkout_inputs(const Object& inputs);

}  // namespace gpu_runner
