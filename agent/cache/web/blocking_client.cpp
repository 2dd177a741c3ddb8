#include "agent/cache/web/blocking_client.hpp"

#include "protocol/http/client.hpp"

// After task.hpp, which mends Boost 1.81's missing include.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

namespace gpu_runner::actions_cache {

struct BlockingClient::Parts {
  explicit Parts(std::string_view ca_pem) : client(HttpClient::make(ca_pem)) {}

  boost::asio::io_context loop{1};
  Result<HttpClient> client;
};

BlockingClient::BlockingClient(std::string_view ca_pem) : parts_(std::make_unique<Parts>(ca_pem)) {}
BlockingClient::~BlockingClient() = default;

Result<HttpResponse> BlockingClient::send(HttpRequest request) {
  if (!parts_->client) return Failure(parts_->client.error());
  std::optional<HttpResult<>> response;
  boost::asio::co_spawn(parts_->loop, parts_->client->send(std::move(request)),
                        [&](const std::exception_ptr& thrown, HttpResult<> result) {
                          if (thrown) std::rethrow_exception(thrown);
                          response = std::move(result);
                        });
  parts_->loop.restart();
  while (!response) {
    parts_->loop.run_one();
  }
  if (!*response) return fail("{}", response->error().message);
  return std::move(**response);
}

}  // namespace gpu_runner::actions_cache
