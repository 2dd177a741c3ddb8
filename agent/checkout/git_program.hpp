// The git program, for the parts of a checkout that libgit2 cannot do.
#pragma once

#include <string>
#include <vector>

#include "agent/checkout/settings.hpp"

namespace gpu_runner {

// Runs git in `settings.folder`, with the checkout's token, certificates and SSH key in its
// environment. What it prints goes to the log, and is the result.
[[nodiscard]] Result<std::string> run_git(const CheckoutTask& task,
                                          const CheckoutSettings& settings,
                                          std::vector<std::string> arguments);

// Whether the clone is sparse, or is to be.
[[nodiscard]] bool involves_sparse_checkout(const CheckoutSettings& settings);

// Sets or ends the sparse checkout, and then makes the index and the files those of HEAD.
[[nodiscard]] Result<> write_head_with_git(const CheckoutTask& task,
                                           const CheckoutSettings& settings);

// If the checkout asks for it, replaces the pointers of Git LFS with their files.
[[nodiscard]] Result<> pull_lfs_files(const CheckoutTask& task, const CheckoutSettings& settings);

// Whether the job has told git where to fetch from, or as whom. No mirror's fetch knows of that.
[[nodiscard]] bool has_own_git_access(const Environment& environment);

}  // namespace gpu_runner
