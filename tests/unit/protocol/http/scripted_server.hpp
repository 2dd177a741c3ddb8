// A loopback server that answers each request with the bytes that a test gives it.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "support/fd.hpp"

struct ssl_ctx_st;

namespace gpu_runner {

struct ScriptedReply {
  std::string bytes;
  // Whether to hang up after them.
  bool close = false;
};

class ScriptedServer {
 public:
  // Gets a whole request. It runs on the thread of that request's connection.
  using Script = std::function<ScriptedReply(const std::string& request)>;

  // With `certified`, a subjectAltName such as "IP:127.0.0.1", it speaks TLS.
  explicit ScriptedServer(Script script, const std::string& certified = {});
  ~ScriptedServer();

  [[nodiscard]] std::string url(const std::string& host = "127.0.0.1") const;
  [[nodiscard]] const std::string& certificate() const { return certificate_; }
  [[nodiscard]] std::vector<std::string> requests() const;
  [[nodiscard]] std::size_t connections() const;
  // Ends the connections that it has, as a server does with idle ones.
  void hang_up() const;

 private:
  void certify(const std::string& name);
  void accept_connections();
  void serve(int socket);

  Script script_;
  std::shared_ptr<ssl_ctx_st> tls_;
  std::string certificate_;
  Fd listener_;
  int port_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::vector<Fd> sockets_;
  std::vector<std::jthread> servers_;
  std::jthread acceptor_;
};

}  // namespace gpu_runner
