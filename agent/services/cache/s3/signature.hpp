// AWS's Signature Version 4.
#pragma once

#include <map>
#include <string>

#include "agent/contract/cache_plan.hpp"
#include "protocol/http/message.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner::actions_cache {

using Query = std::map<std::string, std::string>;

// Sets the URL and adds the headers, for the request's method and body. `url` has no query.
void sign(HttpRequest& request, const Url& url, const Query& query, const std::string& region,
          const S3Credentials& credentials);

}  // namespace gpu_runner::actions_cache
