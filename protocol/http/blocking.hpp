// The HTTP client and its connections, for one thread that has no event loop.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "protocol/http/message.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner {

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

// Follows redirects and obeys the proxy variables. A status other than 2xx, a body that is cut
// short and a minute of silence are errors.
[[nodiscard]] Result<> download(const std::string& url, std::string_view ca_pem,
                                const BodySink& sink);

// For a library that speaks HTTP itself. A read or write fails after `longest_silence`.
class BlockingConnection {
 public:
  explicit BlockingConnection(Milliseconds longest_silence);
  BlockingConnection(const BlockingConnection&) = delete;
  BlockingConnection& operator=(const BlockingConnection&) = delete;
  ~BlockingConnection();

  // With a proxy, https is tunnelled through it, and http is simply sent to it.
  [[nodiscard]] HttpResult<void> open(const Url& server, std::string_view ca_pem,
                                      Milliseconds timeout);

  // Zero at the end.
  [[nodiscard]] HttpResult<std::size_t> read(std::span<char> buffer);
  [[nodiscard]] HttpResult<void> write(std::string_view data);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
  Milliseconds longest_silence_;
};

}  // namespace gpu_runner
