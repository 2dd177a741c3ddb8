// The git settings that a job has, and which part of a checkout they leave to git itself.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "agent/worker/checkout/checkout.hpp"

namespace gpu_runner {

class JobGitSettings {
 public:
  // The node's and the job's files and variables, and the repository's if `folder` holds one.
  [[nodiscard]] static Result<JobGitSettings> read(const CheckoutTask& task,
                                                   const fs::path& folder = "/");

  // Each gives the name of such a setting, or nothing. One that is not known may change a fetch.
  [[nodiscard]] std::string changes_fetch_of(const std::string& url) const;
  [[nodiscard]] std::string changes_files() const;
  [[nodiscard]] std::string changes_submodule(const std::string& name) const;
  // A login, a proxy or a certificate, which no mirror's fetch knows of.
  [[nodiscard]] std::string gives_access_to(const std::string& url) const;

  // The last one counts. The key's first and last part must be in lower case.
  [[nodiscard]] std::vector<std::string> values(const std::string& key) const;

 private:
  using Entry = std::pair<std::string, std::string>;

  template <typename Test>
  [[nodiscard]] std::string first_key(const Test& test) const;

  std::vector<Entry> entries_;
};

}  // namespace gpu_runner
