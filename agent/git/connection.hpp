// A blocking connection to a git server, in plain or over TLS, that gives up when it stalls.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "protocol/http/tls.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner::git {

class Connection {
 public:
  // With a proxy, https is tunnelled through it, and http is simply sent to it.
  [[nodiscard]] Result<> open(const Url& server, const std::optional<Url>& proxy,
                              std::string_view ca_pem);

  // Zero at the end.
  [[nodiscard]] Result<std::size_t> read(std::span<char> buffer);
  [[nodiscard]] Result<> write(std::string_view data);

  // Whether the last error is one that another try would meet again.
  [[nodiscard]] bool refused_for_good() const { return refused_for_good_; }

 private:
  struct FreeSession {
    void operator()(ssl_st* session) const;
  };

  [[nodiscard]] Result<> open_tunnel(const Url& server, const Url& proxy);
  [[nodiscard]] Result<> start_tls(const std::string& host, std::string_view ca_pem);
  [[nodiscard]] Failure broken() const;

  std::string peer_;
  Fd socket_;
  std::unique_ptr<ssl_st, FreeSession> session_;
  bool refused_for_good_ = false;
};

}  // namespace gpu_runner::git
