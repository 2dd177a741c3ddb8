#include "agent/git/access.hpp"

#include <openssl/x509.h>

#include "support/crypto.hpp"
#include "support/process.hpp"

namespace gpu_runner::git {

Result<Url> parse_repository_url(std::string_view text) {
  auto url = parse_url(text);
  if (!url) return fail("a repository's URL is wrong: {}", url.error().message);
  if (!url->user.empty() || !url->password.empty() || text.find_first_of("?#") != text.npos) {
    return fail("the URL of a repository on {} must hold no user, password or query",
                url->authority());
  }
  return url;
}

std::string basic_credential(std::string_view token) {
  return to_base64(fmt::format("x-access-token:{}", token));
}

std::string authorization_header(std::string_view token) {
  return "AUTHORIZATION: basic " + basic_credential(token);
}

std::string server_setting(const Url& server, std::string_view name) {
  return fmt::format("http.{}/.{}", server.origin(), name);
}

std::pair<std::string, std::string> https_instead_of_ssh(const Url& server) {
  return {fmt::format("url.{}/.insteadOf", server.origin()), fmt::format("git@{}:", server.host)};
}

Result<> write_ca_bundle(const fs::path& path, std::string_view ca_pem) {
  std::string system_file = environment_variable(X509_get_default_cert_file_env());
  if (system_file.empty()) system_file = X509_get_default_cert_file();
  return write_file(path, fmt::format("{}\n{}", ca_pem, read_file(system_file).value_or("")));
}

}  // namespace gpu_runner::git
