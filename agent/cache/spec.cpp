#include "agent/cache/spec.hpp"

namespace gpu_runner {

Value encode_cache_spec(const CacheSpec& cache) {
  return Object{{"replaces_forge", cache.replaces_forge},
                {"stands_in", cache.stands_in},
                {"s3_url", cache.s3_url},
                {"s3_region", cache.s3_region},
                {"s3_credentials_file", cache.s3_credentials_file}};
}

CacheSpec decode_cache_spec(const Value& encoded) {
  return {.replaces_forge = encoded["replaces_forge"].boolean(),
          .stands_in = encoded["stands_in"].boolean(),
          .s3_url = encoded["s3_url"].string(),
          .s3_region = encoded["s3_region"].string(),
          .s3_credentials_file = encoded["s3_credentials_file"].string()};
}

}  // namespace gpu_runner
