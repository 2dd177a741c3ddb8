#include "protocol/github/auth/identity.hpp"

#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<std::string> url_in(const Value& document, std::string_view file, std::string_view key) {
  if (!parse_url(document[key].string())) return fail("{} has no URL in '{}'", file, key);
  return document[key].string();
}

Result<> read_settings(const Value& settings, Identity& identity) {
  identity.id = settings["agentId"].integer();
  identity.name = settings["agentName"].string();
  if (identity.id <= 0 || identity.name.empty()) {
    return fail("{} lacks 'agentId' or 'agentName'", settings_file);
  }
  identity.pool_id = settings["poolId"].integer();
  identity.github_url = settings["gitHubUrl"].string();
  identity.tenant_url = settings["serverUrl"].string();
  identity.ephemeral = is_true(settings["ephemeral"]);
  if (is_true(settings["useV2Flow"])) {
    TRY_ASSIGN(identity.broker_url, url_in(settings, settings_file, "serverUrlV2"));
  } else {
    TRY(url_in(settings, settings_file, "serverUrl"));
  }
  return {};
}

Result<> read_credentials(const Value& credentials, Identity& identity) {
  if (!equals_ignoring_case(credentials["scheme"].string(), "OAuth")) {
    return fail("{} is not of the scheme OAuth, as a self-hosted runner's is", credentials_file);
  }
  const Value& data = credentials["data"];
  identity.client_id = data["clientId"].string();
  if (identity.client_id.empty()) return fail("{} lacks 'clientId'", credentials_file);
  TRY_ASSIGN(identity.authorization_url, url_in(data, credentials_file, "authorizationUrl"));
  identity.token_url = data["oauthEndpointUrl"].string();
  if (identity.token_url.empty()) identity.token_url = identity.authorization_url;
  if (is_true(data["enableAuthMigrationByDefault"])) {
    identity.migrated_authorization_url = data["authorizationUrlV2"].string();
  }
  if (is_true(data["requireFipsCryptography"])) identity.signature = SignatureScheme::ps256;
  return {};
}

Result<Value> decode_document(std::string_view encoded) {
  const auto text = from_base64(trim(encoded));
  if (!text) return fail("it is not base64");
  return parse_document(*text);
}

}  // namespace

Result<Identity> read_identity(const Object& files) {
  auto key = RsaKey::from_parameters(files[key_file]);
  if (!key) return fail("{}: {}", key_file, key.error().message);
  Identity identity{.files = files, .key = std::move(*key)};
  TRY(read_settings(files[settings_file], identity));
  TRY(read_credentials(files[credentials_file], identity));
  return identity;
}

Result<Identity> read_jit_config(std::string_view encoded) {
  const auto bundle = decode_document(encoded);
  if (!bundle) return fail("it is not base64 of a JSON object");
  Object files;
  for (const char* name : {settings_file, credentials_file, key_file}) {
    auto document = decode_document((*bundle)[name].string());
    if (!document) return fail("its {} is missing or damaged", name);
    files.set(name, std::move(*document));
  }
  return read_identity(files);
}

Result<Value> parse_document(std::string_view text) {
  return parse_json(without_bom(text));
}

bool is_true(const Value& value) {
  return value.boolean() || equals_ignoring_case(value.string(), "true");
}

}  // namespace gpu_runner
