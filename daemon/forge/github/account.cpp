#include "daemon/forge/github/account.hpp"

#include <algorithm>
#include <cctype>

#include "config/credentials.hpp"
#include "daemon/queue/pool.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {

Value encode_runner(const StoredRunner& runner) {
  return Object{{"pool", runner.pool},
                {"gpus", runner.gpus},
                {"variables", runner.variables},
                {"imported_from", runner.imported_from},
                {"files", runner.identity.files}};
}

Result<StoredRunner> decode_runner(const Value& encoded) {
  TRY_ASSIGN(Identity identity, read_identity(encoded["files"].object()));
  return StoredRunner{std::move(identity), encoded["pool"].string(),
                      static_cast<int>(encoded["gpus"].integer()), encoded["variables"].object(),
                      encoded["imported_from"].string()};
}

Result<Account> read_account(const Registration& registration) {
  const Object& stored = registration.credentials;
  Account account{.group = stored["group"].integer()};
  if (const Value& owner = stored["owner"]; owner.is_object()) {
    account.owner = OwnerCredential{owner["token"].string(), owner["app_id"].string(),
                                    owner["app_installation"].string(), owner["app_key"].string()};
    TRY_ASSIGN(account.owner->token, resolve_credential(account.owner->token));
    TRY_ASSIGN(account.owner->app_key_pem, resolve_credential(account.owner->app_key_pem));
  }
  const auto damaged = [&](std::string_view cause) {
    return fail(
        "the registration with {} as '{}' is damaged ({}); run `gpu-runner unregister --local` and "
        "register again",
        registration.url, registration.name, cause);
  };
  for (const Value& encoded : stored["runners"].array()) {
    auto runner = decode_runner(encoded);
    if (!runner) return damaged(runner.error().message);
    account.runners.push_back(std::move(*runner));
  }
  if (!account.owner && account.runners.empty()) return damaged("it holds no runner");
  return account;
}

Object to_credentials(const Account& account) {
  if (const auto& owner = account.owner) {
    return {{"group", account.group},
            {"owner", Object{{"token", owner->token},
                             {"app_id", owner->app_id},
                             {"app_installation", owner->app_installation},
                             {"app_key", owner->app_key_pem}}}};
  }
  Array runners;
  for (const StoredRunner& runner : account.runners) {
    runners.push_back(encode_runner(runner));
  }
  return {{"runners", std::move(runners)}};
}

std::string name_on_github(std::string_view node, std::string_view pool, std::string_view suffix) {
  constexpr std::size_t longest = 64;
  constexpr std::size_t digest_length = 8;
  std::string name = fmt::format("{}-{}", node, pool);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '_'; }, '-');
  if (name.size() + suffix.size() > longest) {
    const std::string digest = sha256_hex(name).substr(0, digest_length);
    name = name.substr(0, longest - suffix.size() - digest_length - 1) + "-" + digest;
  }
  return name.append(suffix);
}

std::vector<std::string> labels_on_github(const Pool& pool, const Registration& registration) {
  std::vector<std::string> labels = pool.labels;
  add_labels(labels, common_labels_for(pool.gpus, registration.labels));
  return labels;
}

Pool pool_for(const StoredRunner& runner, const std::vector<Pool>& pools) {
  auto found = std::ranges::find(pools, runner.pool, &Pool::name);
  if (found == pools.end()) found = std::ranges::find(pools, runner.gpus, &Pool::gpus);
  if (found != pools.end()) return *found;
  return {.name = runner.gpus == 0 ? "cpu" : fmt::format("gpu-{}", runner.gpus),
          .gpus = runner.gpus};
}

}  // namespace gpu_runner
