#include "agent/git/connection.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "protocol/http/proxy.hpp"
#include "support/text.hpp"

namespace gpu_runner::git {
namespace {

constexpr int connect_seconds = 30;
// A git server sends a sign of life every few seconds, even while it prepares a large pack.
constexpr int stall_seconds = 120;
constexpr std::size_t longest_proxy_reply = 16 * kib;

void set_time_limit(int socket, int option, int seconds) {
  const timeval limit{.tv_sec = seconds};
  ::setsockopt(socket, SOL_SOCKET, option, &limit, sizeof limit);
}

Result<Fd> connect_to(const Url& url) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error =
      ::getaddrinfo(url.host.c_str(), std::to_string(url.port).c_str(), &hints, &first);
  if (error != 0) return fail("cannot find the host {}: {}", url.host, ::gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(first, ::freeaddrinfo);
  int cause = 0;
  for (const addrinfo* address = first; address != nullptr; address = address->ai_next) {
    Fd socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (socket) set_time_limit(socket.get(), SO_SNDTIMEO, connect_seconds);
    if (!socket || ::connect(socket.get(), address->ai_addr, address->ai_addrlen) != 0) {
      cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
      continue;
    }
    set_time_limit(socket.get(), SO_SNDTIMEO, stall_seconds);
    set_time_limit(socket.get(), SO_RCVTIMEO, stall_seconds);
    // libgit2 writes a request in several small pieces.
    const int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return socket;
  }
  return fail("cannot connect to {}: {}", url.endpoint(), errno_text(cause));
}

int receive(const Fd& socket, char* buffer, int size) {
  return static_cast<int>(TEMP_FAILURE_RETRY(::recv(socket.get(), buffer, size, 0)));
}

int transmit(const Fd& socket, const char* data, int size) {
  return static_cast<int>(TEMP_FAILURE_RETRY(::send(socket.get(), data, size, MSG_NOSIGNAL)));
}

// OpenSSL's own socket BIO would raise SIGPIPE.
BIO_METHOD* make_socket_method() {
  BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "quiet socket");
  BIO_meth_set_read(method, [](BIO* bio, char* buffer, int size) {
    return receive(*static_cast<const Fd*>(BIO_get_data(bio)), buffer, size);
  });
  BIO_meth_set_write(method, [](BIO* bio, const char* data, int size) {
    return transmit(*static_cast<const Fd*>(BIO_get_data(bio)), data, size);
  });
  BIO_meth_set_ctrl(method, [](BIO*, int command, long, void*) -> long {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  });
  return method;
}

int at_most_a_block(std::size_t size) {
  return static_cast<int>(std::min(size, mib));
}

void forget_errors() {
  errno = 0;
  ERR_clear_error();
}

}  // namespace

void Connection::FreeSession::operator()(ssl_st* session) const {
  SSL_free(session);
}

Result<> Connection::open(const Url& server, const std::optional<Url>& proxy,
                          std::string_view ca_pem) {
  peer_ = server.endpoint();
  TRY_ASSIGN(socket_, connect_to(proxy.value_or(server)));
  if (!server.secure()) return {};
  if (proxy) TRY(open_tunnel(server, *proxy));
  return start_tls(server.host, ca_pem);
}

Result<std::size_t> Connection::read(std::span<char> buffer) {
  forget_errors();
  const int size = at_most_a_block(buffer.size());
  const int count = session_ ? SSL_read(session_.get(), buffer.data(), size)
                             : receive(socket_, buffer.data(), size);
  if (count < 0) return broken();
  return count;
}

Result<> Connection::write(std::string_view data) {
  forget_errors();
  while (!data.empty()) {
    const char* start = &data.front();
    const int size = at_most_a_block(data.size());
    const int count =
        session_ ? SSL_write(session_.get(), start, size) : transmit(socket_, start, size);
    if (count <= 0) return broken();
    data.remove_prefix(count);
  }
  return {};
}

Result<> Connection::open_tunnel(const Url& server, const Url& proxy) {
  std::string request = fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", server.endpoint());
  const std::string authorization = proxy_authorization(proxy);
  if (!authorization.empty()) request += fmt::format("Proxy-Authorization: {}\r\n", authorization);
  TRY(write(request + "\r\n"));
  // Byte by byte, because what follows the reply belongs to TLS.
  std::string reply;
  while (!reply.ends_with("\r\n\r\n") && reply.size() < longest_proxy_reply) {
    char next = 0;
    TRY_ASSIGN(const std::size_t count, read({&next, 1}));
    if (count == 0) break;
    reply += next;
  }
  const auto words = split(reply.substr(0, reply.find('\r')), ' ');
  const auto status = words.size() < 2 ? 0 : parse_integer(words[1]).value_or(0);
  if (status / 100 == 2) return {};
  refused_for_good_ = status / 100 == 4;
  return fail("the proxy {} did not connect to {} (HTTP {}); {}", proxy.endpoint(), peer_, status,
              proxy_remedy(server, status));
}

Result<> Connection::start_tls(const std::string& host, std::string_view ca_pem) {
  static const BIO_METHOD* const socket_method = make_socket_method();
  TRY_ASSIGN(const TlsContext context, TlsContext::make(ca_pem));
  session_.reset(SSL_new(context.get()));
  BIO* bio = session_ ? BIO_new(socket_method) : nullptr;
  if (bio == nullptr) return broken();
  BIO_set_data(bio, &socket_);
  BIO_set_init(bio, 1);
  SSL_set_bio(session_.get(), bio, bio);
  TRY(expect_host(session_.get(), host));
  forget_errors();
  if (SSL_connect(session_.get()) == 1) return {};
  const Failure failure = broken();
  const auto problem = certificate_problem(session_.get(), host);
  refused_for_good_ = problem.has_value();
  return problem ? fail("{}", *problem) : failure;
}

Failure Connection::broken() const {
  const int number = errno;
  if (number == EAGAIN) return fail("{} was silent for {} s", peer_, stall_seconds);
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  const std::string cause = reason != nullptr ? reason
                            : number != 0     ? errno_text(number)
                                              : "it was closed";
  return fail("the connection to {} broke: {}", peer_, cause);
}

}  // namespace gpu_runner::git
