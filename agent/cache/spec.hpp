// The settings of the service for actions/cache, as an agent is told them.
#pragma once

#include <string>

#include "protocol/value/value.hpp"

namespace gpu_runner {

struct CacheSpec {
  // Whether the node keeps the caches: where the forge has a service for them, and where not.
  bool replaces_forge = false;
  bool stands_in = true;
  // Empty without a bucket. The credentials stay in their file until the service starts.
  std::string s3_url;
  std::string s3_region;
  std::string s3_credentials_file;
};

[[nodiscard]] Value encode_cache_spec(const CacheSpec& cache);
[[nodiscard]] CacheSpec decode_cache_spec(const Value& encoded);

}  // namespace gpu_runner
