#include "agent/worker/tools/client.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/common/system/envelope.hpp"
#include "agent/common/tool_files.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::tools {

Result<> ToolClient::fetch_all(const fs::path& tool_cache) const {
  TRY_ASSIGN(Pipe pipe, make_pipe());
  TRY(send_envelope(channel_, std::string(fetch_request), pipe.write));
  pipe.write.reset();
  auto unpacked = run_tar(Direction::unpack, tool_cache, pipe.read);
  pipe.read.reset();
  auto answer = await_answer();
  return unpacked ? answer : unpacked;
}

Result<> ToolClient::keep(const fs::path& tool_cache, const std::string& tool,
                          const std::string& level, const std::function<Result<>()>& check) const {
  TRY_ASSIGN(Pipe pipe, make_pipe());
  TRY(send_envelope(channel_, fmt::format("{}/{}", level, tool), pipe.read));
  pipe.read.reset();
  const auto packed =
      run_tar(Direction::pack, tool_cache, pipe.write, {tool, tool + std::string(marker_suffix)});
  pipe.write.reset();
  say(channel_, packed.and_then(check));
  return await_answer();
}

Result<> ToolClient::await_answer() const {
  const auto answer = receive_envelope(channel_);
  if (answer && answer->text == done) return {};
  return fail("{}", answer ? answer->text : "the node's store gave no answer");
}

}  // namespace gpu_runner::tools
