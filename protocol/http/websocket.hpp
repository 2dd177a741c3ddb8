// The sending half of a WebSocket client. Messages from the server are read and dropped.
#pragma once

#include <memory>
#include <string>

#include "protocol/http/client.hpp"

namespace gpu_runner {

// For one call at a time. After an error it is of no further use.
class WebSocket {
 public:
  // `request` is a GET of a ws, wss, http or https URL. Its timeout also bounds each later call.
  // Certificates and proxies are those of `http`.
  [[nodiscard]] static Task<HttpResult<WebSocket>> open(HttpClient http, HttpRequest request);

  WebSocket(WebSocket&&) noexcept = default;
  WebSocket& operator=(WebSocket&&) = delete;
  // Drops the connection.
  ~WebSocket();

  [[nodiscard]] Task<HttpResult<void>> send_text(std::string text);
  // Pings a connection that has been idle, and fails if it has ended. Call it now and then.
  [[nodiscard]] Task<HttpResult<void>> keep_alive();
  // Says goodbye, and waits for the server's for at most `patience`.
  Task<> close(Milliseconds patience);

 private:
  struct State;
  explicit WebSocket(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace gpu_runner
