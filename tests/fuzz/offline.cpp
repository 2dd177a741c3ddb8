// The cache's way to a bucket, for the fuzzers, which have none and link no HTTP client.
#include "protocol/http/blocking.hpp"

namespace gpu_runner {

struct BlockingClient::Parts {};

BlockingClient::BlockingClient(std::string_view /*ca_pem*/) {}
BlockingClient::~BlockingClient() = default;

Result<HttpResponse> BlockingClient::send(HttpRequest request) {
  const HttpRequest unsent = std::move(request);
  return fail("a fuzzer sends no {} request", unsent.method);
}

}  // namespace gpu_runner
