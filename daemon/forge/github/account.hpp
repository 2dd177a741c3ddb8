// What a registration with GitHub stores: a credential for scale sets, or lasting runners.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/forge/registration.hpp"
#include "daemon/queue/pool.hpp"
#include "protocol/github/admin/tenant.hpp"
#include "protocol/github/auth/identity.hpp"

namespace gpu_runner {

struct StoredRunner {
  Identity identity;
  // The name and size of its pool when it was registered. An imported one has no name.
  std::string pool;
  int gpus = 0;
  // For every step.
  Object variables;
  // The official runner's folder, for one that was imported.
  std::string imported_from;
};

struct Account {
  // With it there are scale sets, and no runners.
  std::optional<OwnerCredential> owner;
  // The id of the sets' runner group.
  std::int64_t group = 0;
  std::vector<StoredRunner> runners;
};

// It holds the runner's private key.
[[nodiscard]] Value encode_runner(const StoredRunner& runner);
[[nodiscard]] Result<StoredRunner> decode_runner(const Value& encoded);

[[nodiscard]] Result<Account> read_account(const Registration& registration);
// For Registration::credentials.
[[nodiscard]] Object to_credentials(const Account& account);

// "NODE-POOL" and `suffix`, in the characters and the length that GitHub takes.
[[nodiscard]] std::string name_on_github(std::string_view node, std::string_view pool,
                                         std::string_view suffix = "");

// The pool's labels, its name first, and then the registration's.
[[nodiscard]] std::vector<std::string> labels_on_github(const Pool& pool,
                                                        const Registration& registration);

// The node's pool for a stored runner, or else one that is made up for its size.
[[nodiscard]] Pool pool_for(const StoredRunner& runner, const std::vector<Pool>& pools);

}  // namespace gpu_runner
