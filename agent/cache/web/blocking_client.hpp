// HTTP calls for one thread that has no event loop.
#pragma once

#include <memory>
#include <string>

#include "protocol/http/message.hpp"

namespace gpu_runner::actions_cache {

// Keeps its connections between calls.
class BlockingClient {
 public:
  explicit BlockingClient(std::string_view ca_pem = {});
  BlockingClient(const BlockingClient&) = delete;
  BlockingClient& operator=(const BlockingClient&) = delete;
  ~BlockingClient();

  // Every status is a response, not an error.
  [[nodiscard]] Result<HttpResponse> send(HttpRequest request);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpu_runner::actions_cache
