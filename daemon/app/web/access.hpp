// Who may see what. Jobs share the host's loopback, and their containers can take any user id, so
// only the token shows that a request is an operator's.
#pragma once

#include <string>
#include <vector>

#include "config/settings.hpp"
#include "protocol/http/stream.hpp"

namespace gpu_runner::web {

enum class Clearance {
  none,      // the Host header is not ours, as after DNS rebinding
  stranger,  // health, and the page's own files
  local,     // also the metrics that name no job or repository
  trusted,   // everything
};

class Access {
 public:
  // Reads the token file. Without one it makes a token, which is enough for loopback only.
  [[nodiscard]] static Result<Access> from(const WebSettings& settings);

  [[nodiscard]] Clearance judge(const HttpHead& request) const;
  [[nodiscard]] const std::string& token() const { return token_; }

 private:
  [[nodiscard]] bool bears_token(const HttpHead& request) const;

  bool loopback_ = true;
  // In lower case.
  std::vector<std::string> hosts_;
  std::string token_;
};

}  // namespace gpu_runner::web
