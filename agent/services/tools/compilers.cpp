#include "agent/services/tools/compilers.hpp"

#include "agent/common/system/connections.hpp"
#include "support/channel.hpp"

namespace gpu_runner::ccache {

void hand_out(const std::map<std::string, Fd>& files, const Fd& listener, const Fd& job) {
  serve_connections(listener, job, [&](const Fd& caller) {
    const auto request = receive_packet(caller);
    const auto file = request ? files.find(request->text) : files.end();
    if (file != files.end())
      std::ignore = send_packet(caller, "the compiler's caller", file->first, file->second);
  });
}

}  // namespace gpu_runner::ccache
