#include "agent/services/tools/compilers.hpp"

#include "agent/common/system/connections.hpp"
#include "agent/common/system/envelope.hpp"

namespace gpu_runner::ccache {

void hand_out(const std::map<std::string, Fd>& files, const Fd& listener, const Fd& job) {
  serve_connections(listener, job, [&](const Fd& caller) {
    const auto request = receive_envelope(caller);
    const auto file = request ? files.find(request->text) : files.end();
    if (file != files.end()) std::ignore = send_envelope(caller, file->first, file->second);
  });
}

}  // namespace gpu_runner::ccache
