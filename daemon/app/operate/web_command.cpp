#include "daemon/app/operate/view_commands.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/app/web/link.hpp"
#include "daemon/state/control_socket.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner {

Result<int> web_command(const Invocation& invocation) {
  // The link of a daemon that has died may lead to whoever has its port now.
  TRY(ask_daemon(invocation.state_folder, Object{{"command", "status"}}));
  TRY_ASSIGN(const web::Link link, web::read_link(invocation.state_folder));
  // A browser sends the fragment to no server.
  const std::string whole = fmt::format("{}/#token={}", link.url, escape_url_component(link.token));
  if (invocation.json) {
    print_json(Object{{"url", link.url}, {"token", link.token}, {"link", whole}});
  } else {
    Terminal(stdout).print_line(whole);
  }
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
