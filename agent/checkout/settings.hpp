// What the inputs of a checkout step amount to.
#pragma once

#include <string>

#include "agent/checkout/checkout.hpp"

namespace gpu_runner {

struct CheckoutSettings {
  // "owner/name".
  std::string repository;
  // SERVER/OWNER/NAME, or the path of a local repository.
  std::string source;
  // A full name, a bare name, or empty: for the commit alone, or else for the default branch.
  std::string ref;
  // Empty for wherever the ref points now.
  std::string commit;
  std::string token;
  // Inside the workspace, without links.
  fs::path folder;
  // Zero for the whole history of every branch and tag.
  int depth = 1;
  bool fetch_tags = false;
  bool clean = true;
  bool persist_credentials = true;

  [[nodiscard]] bool is_local() const { return source.starts_with('/'); }
};

[[nodiscard]] Result<CheckoutSettings> read_checkout_settings(const CheckoutTask& task);

// Inputs that actions/checkout does not have.
[[nodiscard]] std::vector<std::string> unknown_checkout_inputs(const Object& inputs);

}  // namespace gpu_runner
