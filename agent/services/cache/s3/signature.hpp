// Credentials for S3, and AWS's Signature Version 4.
#pragma once

#include <map>
#include <string>

#include "protocol/http/message.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner::actions_cache {

struct S3Credentials {
  std::string key_id;
  std::string secret;
  // Empty unless they are temporary.
  std::string session_token;
};

// Lines of NAME=VALUE, with the names of AWS's variables in any letter case. Refuses a file that
// jobs could read too.
[[nodiscard]] Result<S3Credentials> read_s3_credentials(const fs::path& file);

using Query = std::map<std::string, std::string>;

// Sets the URL and adds the headers, for the request's method and body. `url` has no query.
void sign(HttpRequest& request, const Url& url, const Query& query, const std::string& region,
          const S3Credentials& credentials);

}  // namespace gpu_runner::actions_cache
