#include "tests/unit/protocol/http/scripted_server.hpp"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <csignal>
#include <stdexcept>

namespace gpu_runner {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free_all)>;

// Empty when the client has gone.
std::string read_request(BIO* stream) {
  std::string request;
  char next = 0;
  while (!request.ends_with("\r\n\r\n")) {
    if (BIO_read(stream, &next, 1) != 1) return {};
    request += next;
  }
  const std::string header = "Content-Length: ";
  const auto found = request.find(header);
  int left = found == std::string::npos ? 0 : std::stoi(request.substr(found + header.size()));
  for (; left > 0 && BIO_read(stream, &next, 1) == 1; --left) {
    request += next;
  }
  return request;
}

}  // namespace

ScriptedServer::ScriptedServer(Script script, const std::string& certified)
    : script_(std::move(script)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  if (!certified.empty()) certify(certified);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (::bind(listener_.get(), generic, size) != 0 || ::listen(listener_.get(), 64) != 0 ||
      ::getsockname(listener_.get(), generic, &size) != 0) {
    throw std::runtime_error("cannot listen on loopback");
  }
  port_ = ntohs(address.sin_port);
  acceptor_ = std::jthread([this] { accept_connections(); });
}

ScriptedServer::~ScriptedServer() {
  ::shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  hang_up();
}

void ScriptedServer::certify(const std::string& name) {
  const std::shared_ptr<EVP_PKEY> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const std::shared_ptr<X509> made(X509_new(), X509_free);
  const std::shared_ptr<X509_EXTENSION> names(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, name.c_str()),
      X509_EXTENSION_free);
  X509_set_version(made.get(), X509_VERSION_3);
  X509_NAME* subject = X509_get_subject_name(made.get());
  X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>("test"), -1, -1, 0);
  X509_set_issuer_name(made.get(), subject);
  X509_gmtime_adj(X509_getm_notBefore(made.get()), -3600);
  X509_gmtime_adj(X509_getm_notAfter(made.get()), 3600);
  X509_set_pubkey(made.get(), key.get());
  X509_add_ext(made.get(), names.get(), -1);
  X509_sign(made.get(), key.get(), EVP_sha256());

  tls_.reset(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_use_certificate(tls_.get(), made.get());
  SSL_CTX_use_PrivateKey(tls_.get(), key.get());
  const Bio pem(BIO_new(BIO_s_mem()), BIO_free_all);
  PEM_write_bio_X509(pem.get(), made.get());
  char* start = nullptr;
  const long size = BIO_get_mem_data(pem.get(), &start);
  certificate_.assign(start, static_cast<std::size_t>(size));
}

void ScriptedServer::accept_connections() {
  // Inherited by the threads below, which write to clients that may have gone.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  while (Fd socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    const std::lock_guard lock(mutex_);
    servers_.emplace_back([this, fd = socket.get()] { serve(fd); });
    sockets_.push_back(std::move(socket));
  }
}

void ScriptedServer::serve(int socket) {
  Bio stream(BIO_new_socket(socket, BIO_NOCLOSE), BIO_free_all);
  if (tls_) stream.reset(BIO_push(BIO_new_ssl(tls_.get(), 0), stream.release()));
  for (ScriptedReply reply; !reply.close;) {
    const std::string request = read_request(stream.get());
    if (request.empty()) break;
    {
      const std::lock_guard lock(mutex_);
      requests_.push_back(request);
    }
    reply = script_(request);
    BIO_write(stream.get(), reply.bytes.data(), static_cast<int>(reply.bytes.size()));
  }
  ::shutdown(socket, SHUT_RDWR);
}

std::string ScriptedServer::url(const std::string& host) const {
  return fmt::format("{}://{}:{}", tls_ ? "https" : "http", host, port_);
}

std::vector<std::string> ScriptedServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

std::size_t ScriptedServer::connections() const {
  const std::lock_guard lock(mutex_);
  return sockets_.size();
}

void ScriptedServer::hang_up() const {
  const std::lock_guard lock(mutex_);
  for (const Fd& socket : sockets_) {
    ::shutdown(socket.get(), SHUT_RDWR);
  }
}

}  // namespace gpu_runner
