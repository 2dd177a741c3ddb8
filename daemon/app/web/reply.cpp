#include "daemon/app/web/reply.hpp"

namespace gpu_runner::web {

HttpHead head_of(const Reply& reply) {
  // With trusted types and no policy, the browser lets no string become markup.
  constexpr const char* policy =
      "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
      "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types 'none'";
  HttpHead head{.status = reply.status,
                .headers = {{"Content-Type", std::string(reply.type)},
                            {"Content-Security-Policy", policy},
                            {"X-Content-Type-Options", "nosniff"},
                            {"Cross-Origin-Resource-Policy", "same-origin"},
                            {"Referrer-Policy", "no-referrer"},
                            {"Cache-Control", "no-store"},
                            {"Connection", "close"}}};
  if (reply.status == 401) head.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (reply.status == 405) head.headers.emplace_back("Allow", "GET, HEAD");
  return head;
}

}  // namespace gpu_runner::web
