#include "daemon/app/web/server.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "daemon/app/web/link.hpp"
#include "daemon/app/web/listener.hpp"
#include "daemon/app/web/snapshot.hpp"
#include "daemon/loop/log.hpp"

namespace gpu_runner::web {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t most_clients = 32;
constexpr std::chrono::seconds patience(10);

Result<> wait_for_input(int socket, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<Milliseconds>(deadline - Clock::now()).count();
  pollfd watched{.fd = socket, .events = POLLIN};
  if (left > 0 && TEMP_FAILURE_RETRY(::poll(&watched, 1, static_cast<int>(left))) > 0) return {};
  return fail("the request took too long");
}

std::optional<HttpHead> receive(HttpStream& client) {
  const timeval limit{.tv_sec = patience.count()};
  ::setsockopt(client.fd(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  client.wait_with(std::bind_front(wait_for_input, client.fd(), Clock::now() + patience));
  return client.read_request().value_or(std::nullopt);
}

// A client that has gone is nobody's concern.
void send(HttpStream& client, const HttpHead& request, const Reply& reply) {
  const HttpHead head = head_of(reply);
  std::ignore = request.method == "HEAD" ? client.write_head(head, reply.body.size())
                                         : client.write(head, reply.body);
}

}  // namespace

Result<> Server::start() {
  const WebSettings& settings = node_.settings().web;
  remove_link(node_.state_folder());
  if (!settings.enabled) return {};
  TRY_ASSIGN(Access access, Access::from(settings));
  auto listener = listen_on(settings.address, settings.port);
  if (!listener) {
    log_warning("no page and no metrics: {}; choose another web.port", listener.error().message);
    return {};
  }
  const auto written = write_link(node_.state_folder(), {listener->url, access.token()});
  if (!written) log_warning("'gpu-runner web' will not work: {}", written.error().message);
  log_info("metrics are at {}/metrics; 'gpu-runner web' prints the page's link", listener->url);
  routes_ = std::make_unique<Routes>(std::move(access), node_.state_folder());
  listener_ = std::move(listener->socket);
  tasks_.start("the web server", accept_all());
  return {};
}

Task<> Server::finish() {
  finished_ = true;
  if (listener_) {
    remove_link(node_.state_folder());
    ::shutdown(listener_.get(), SHUT_RDWR);
  }
  for (const HttpStream& client : clients_) {
    ::shutdown(client.fd(), SHUT_RDWR);
  }
  co_await tasks_.join();
}

Task<> Server::accept_all() {
  while (!finished_) {
    co_await wait_readable(listener_.get());
    // The oldest makes room, so that connections which say nothing lock nobody out.
    while (clients_.size() >= most_clients) {
      ::shutdown(clients_.front().fd(), SHUT_RDWR);
      co_await client_left_.wait();
    }
    if (finished_) break;
    Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket) {
      tasks_.start("a web request", converse(clients_.emplace(clients_.end(), std::move(socket))));
    } else {
      // Most likely out of descriptors, and the socket stays readable.
      co_await sleep_for(Milliseconds(100));
    }
  }
}

Task<> Server::converse(std::list<HttpStream>::iterator client) {
  std::optional<HttpHead> request;
  Value snapshot;
  const std::function<void()> read = [&] { request = receive(*client); };
  const std::function<void()> answer = [&] {
    if (request) send(*client, *request, routes_->answer(*request, snapshot));
  };
  try {
    co_await run_blocking(read);
    if (request) {
      snapshot = take_snapshot(node_, sources_);
      co_await run_blocking(answer);
    }
  } catch (const std::exception& error) {
    log_error("a web request ended unexpectedly: {}", error.what());
  }
  clients_.erase(client);
  client_left_.notify();
}

}  // namespace gpu_runner::web
