#include "protocol/http/download.hpp"

#include "protocol/http/client.hpp"
#include "protocol/http/url.hpp"

// After task.hpp, which mends Boost 1.81's missing include.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

namespace gpu_runner {

Result<> download(const std::string& url, std::string_view ca_pem, const BodySink& sink) {
  TRY_ASSIGN(const Url parsed, parse_url(url));
  // The query may hold a signature.
  const std::string shown = parsed.text().substr(0, parsed.text().find('?'));
  boost::asio::io_context loop(1);
  TRY_ASSIGN(const HttpClient client, HttpClient::make(ca_pem));
  HttpResult<> response;
  boost::asio::co_spawn(
      loop,
      client.send({.url = url, .timeout = std::chrono::minutes(1), .sink = sink, .redirects = 10}),
      [&](const std::exception_ptr& thrown, HttpResult<> result) {
        if (thrown) std::rethrow_exception(thrown);
        response = std::move(result);
      });
  loop.run();
  if (!response) return fail("cannot download {}: {}", shown, response.error().message);
  if (!response->ok()) return fail("cannot download {}: status {}", shown, response->status);
  return {};
}

}  // namespace gpu_runner
