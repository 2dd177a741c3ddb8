#include "daemon/app/web/link.hpp"

#include <unistd.h>

#include "daemon/state/newer_format.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::web {
namespace {

constexpr int link_version = 1;

fs::path link_file(const fs::path& state_folder) {
  return state_folder / "web.json";
}

}  // namespace

// Not synced, and written over any format: it means nothing once its daemon has gone.
Result<> write_link(const fs::path& state_folder, const Link& link) {
  const Object stored{{"format", link_version}, {"url", link.url}, {"token", link.token}};
  return write_file(link_file(state_folder), to_json(stored), 0600);
}

Result<Link> read_link(const fs::path& state_folder) {
  TRY(refuse_if_newer(link_file(state_folder), link_version));
  const Value stored =
      parse_json(read_file(link_file(state_folder), mib).value_or("")).value_or(Value());
  if (stored["format"].integer() == link_version) {
    return Link{stored["url"].string(), stored["token"].string()};
  }
  return fail("the daemon serves no page: web.enabled is false, or its log says why");
}

void remove_link(const fs::path& state_folder) {
  ::unlink(link_file(state_folder).c_str());
}

}  // namespace gpu_runner::web
