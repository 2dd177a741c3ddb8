#include "protocol/http/blocking.hpp"

#include "protocol/async/block_on.hpp"
#include "protocol/http/client.hpp"
#include "protocol/http/connection.hpp"

namespace gpu_runner {
namespace {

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
  auto response = block_on(parts_->loop, parts_->client->send(std::move(request)));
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
  return block_on(parts_->loop, dial_into(parts_->connection, route, *trust, deadline_in(timeout)));
}

HttpResult<std::size_t> BlockingConnection::read(std::span<char> buffer) {
  parts_->connection.set_deadline(deadline_in(longest_silence_));
  return block_on(parts_->loop, parts_->connection.read_some(buffer));
}

HttpResult<void> BlockingConnection::write(std::string_view data) {
  parts_->connection.set_deadline(deadline_in(longest_silence_));
  return block_on(parts_->loop, parts_->connection.write(data));
}

}  // namespace gpu_runner
