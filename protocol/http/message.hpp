// HTTP requests, responses and the ways in which a call can fail.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/files.hpp"
#include "support/time.hpp"

namespace gpu_runner {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

// By its name in any letter case; empty if it is missing.
[[nodiscard]] std::string_view find_header(const HttpHeaders& headers, std::string_view name);

// Takes the next piece of a body. Its error ends the transfer.
using BodySink = std::function<Result<>(std::string_view)>;

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  // Host, Content-Length and a default User-Agent are added.
  HttpHeaders headers;
  std::string body;

  // For the whole call. With a sink it is the longest silence instead.
  Milliseconds timeout = std::chrono::seconds(30);
  // For a body that is kept in the response.
  std::size_t body_limit = 16 * mib;
  // Gets the body of a 2xx response, of any size, which then is not kept.
  BodySink sink;
  // How many redirects of a GET or HEAD to follow. None leads from https to http, and another
  // server gets only the headers Accept, Range and User-Agent.
  int redirects = 0;
  // Whether it is harmless if the server gets the request twice. GET and HEAD always are.
  bool repeatable = false;
};

struct HttpResponse {
  int status = 0;
  HttpHeaders headers;
  std::string body;

  [[nodiscard]] bool ok() const { return status >= 200 && status < 300; }
  // By its name in any letter case; empty if it is missing.
  [[nodiscard]] std::string_view header(std::string_view name) const;
};

struct HttpError {
  enum class Kind {
    request,      // the URL, a header or the proxy setting is wrong, or the sink failed
    network,      // no connection, or it broke
    certificate,  // the server is not trusted
    timeout,
    response,  // not HTTP, too large, or a redirect that is not followed
  };

  Kind kind = Kind::network;
  // Names the server, but no path, query, header value or password.
  std::string message;
  // False only if the server cannot have acted on the request.
  bool maybe_sent = false;
  // What a proxy answered, if it did not let the request through.
  int proxy_status = 0;
};

template <typename T = HttpResponse>
using HttpResult = tl::expected<T, HttpError>;

template <typename... Args>
[[nodiscard]] tl::unexpected<HttpError> http_failure(HttpError::Kind kind,
                                                     fmt::format_string<Args...> format,
                                                     Args&&... args) {
  return tl::unexpected(HttpError{kind, fmt::format(format, std::forward<Args>(args)...)});
}

// Refuses a method or header that could end its line and start another.
[[nodiscard]] HttpResult<void> check_request(const HttpRequest& request);

}  // namespace gpu_runner
