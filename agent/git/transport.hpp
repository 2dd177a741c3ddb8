// Makes libgit2 use our connections. Its own TLS has another trust store than the rest of the
// runner, may ignore IP addresses in certificates, and waits for ever.
#pragma once

#include <optional>
#include <string>

#include "protocol/http/url.hpp"

namespace gpu_runner::git {

// While it lives, it governs the connections that libgit2 makes on this thread.
class Transport {
 public:
  struct Fault {
    std::string message;
    bool worth_retrying = false;
  };

  // With `only_server`, a redirect to any other is refused before anything is sent there.
  Transport(std::string ca_pem, std::optional<Url> only_server);
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  // Why a connection failed, if one did. libgit2 tends to replace such a message with its own.
  [[nodiscard]] const std::optional<Fault>& fault() const { return fault_; }

 private:
  class Stream;

  std::string ca_pem_;
  std::optional<Url> only_server_;
  std::optional<Fault> fault_;
};

}  // namespace gpu_runner::git
