#include "protocol/http/blocking.hpp"

#include <optional>

#include "protocol/http/client.hpp"
#include "protocol/http/dial.hpp"

// After task.hpp, which mends Boost 1.81's missing include.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

namespace gpu_runner {
namespace {

// Returns with the task, although the timers of its connections are still set.
template <typename T>
T run_to_end(boost::asio::io_context& loop, Task<T> task) {
  std::optional<T> outcome;
  boost::asio::co_spawn(loop, std::move(task), [&](const std::exception_ptr& thrown, T result) {
    if (thrown) std::rethrow_exception(thrown);
    outcome = std::move(result);
  });
  loop.restart();
  while (!outcome) {
    loop.run_one();
  }
  return std::move(*outcome);
}

Task<HttpResult<void>> dial_into(Connection& connection, const Route& route,
                                 const TlsContext& trust, Deadline deadline) {
  CO_TRY_ASSIGN(connection, co_await dial(route, trust, deadline));
  co_return HttpResult<void>();
}

}  // namespace

struct BlockingClient::Parts {
  explicit Parts(std::string_view ca_pem) : client(HttpClient::make(ca_pem)) {}

  boost::asio::io_context loop{1};
  Result<HttpClient> client;
};

BlockingClient::BlockingClient(std::string_view ca_pem) : parts_(std::make_unique<Parts>(ca_pem)) {}
BlockingClient::~BlockingClient() = default;

Result<HttpResponse> BlockingClient::send(HttpRequest request) {
  if (!parts_->client) return Failure(parts_->client.error());
  auto response = run_to_end(parts_->loop, parts_->client->send(std::move(request)));
  if (!response) return fail("{}", response.error().message);
  return std::move(*response);
}

Result<> download(const std::string& url, std::string_view ca_pem, const BodySink& sink) {
  TRY_ASSIGN(const Url parsed, parse_url(url));
  // The query may hold a signature.
  const std::string shown = parsed.text().substr(0, parsed.text().find('?'));
  const auto response = BlockingClient(ca_pem).send(
      {.url = url, .timeout = std::chrono::minutes(1), .sink = sink, .redirects = 10});
  if (!response) return fail("cannot download {}: {}", shown, response.error().message);
  if (!response->ok()) return fail("cannot download {}: status {}", shown, response->status);
  return {};
}

struct BlockingConnection::Parts {
  boost::asio::io_context loop{1};
  Connection connection{loop.get_executor()};
};

BlockingConnection::BlockingConnection(Milliseconds longest_silence)
    : parts_(std::make_unique<Parts>()), longest_silence_(longest_silence) {}
BlockingConnection::~BlockingConnection() = default;

HttpResult<void> BlockingConnection::open(const Url& server, std::string_view ca_pem,
                                          Milliseconds timeout) {
  TRY_ASSIGN(const Route route, route_to(server, current_environment()));
  const auto trust = server.secure() ? TlsContext::make(ca_pem) : TlsContext();
  if (!trust) return http_failure(HttpError::Kind::request, "{}", trust.error().message);
  return run_to_end(parts_->loop,
                    dial_into(parts_->connection, route, *trust, deadline_in(timeout)));
}

HttpResult<std::size_t> BlockingConnection::read(std::span<char> buffer) {
  parts_->connection.set_deadline(deadline_in(longest_silence_));
  return run_to_end(parts_->loop, parts_->connection.read_some(buffer));
}

HttpResult<void> BlockingConnection::write(std::string_view data) {
  parts_->connection.set_deadline(deadline_in(longest_silence_));
  return run_to_end(parts_->loop, parts_->connection.write(data));
}

}  // namespace gpu_runner
