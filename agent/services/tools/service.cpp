// A request is one message with a pipe for tar. The answer is one message too: `done`, or an error.
// After a tool that it sends, the worker says in a second message whether the copy counts.
#include "agent/services/tools/service.hpp"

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
#include "agent/supervisor/sandbox/stored_tools.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::tools {
namespace {

constexpr std::string_view fetch_request = "fetch";
constexpr std::string_view done = "done";
constexpr std::string_view draft_prefix = ".draft-";

void say(const Fd& channel, const Result<>& outcome) {
  const std::string_view text = outcome ? done : outcome.error().message;
  ::send(channel.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

// A copy must not take the room that running jobs need.
bool has_room(const fs::path& folder) {
  constexpr std::uint64_t ample = 2048 * mib;
  struct statvfs disk{};
  return ::statvfs(folder.c_str(), &disk) == 0 &&
         disk.f_bavail * disk.f_frsize >= std::min(ample, disk.f_blocks * disk.f_frsize / 5) &&
         disk.f_favail >= disk.f_files / 20;
}

enum class Direction { pack, unpack };

Result<> run_tar(Direction direction, const fs::path& folder, const Fd& pipe,
                 const std::vector<std::string>& names = {}) {
  const bool packs = direction == Direction::pack;
  Command command{{"tar", "--file=-", "--numeric-owner", "--warning=none"},
                  {{"PATH", "/usr/bin:/bin"}},
                  folder};
  const auto options = packs ? std::array{"--create", "--format=posix", "--sparse", "--no-unquote"}
                             : std::array{"--extract", "--ignore-zeros", "--no-same-owner", "-p"};
  command.arguments.insert(command.arguments.end(), options.begin(), options.end());
  for (const auto& name : names) {
    command.arguments.push_back("./" + name);
  }
  const Fd errors(::memfd_create("errors", MFD_CLOEXEC));
  TRY_ASSIGN(Process tar, Process::start(command, {packs ? -1 : pipe.get(), packs ? pipe.get() : -1,
                                                   errors.get()}));
  do {
    if (!packs && !has_room(folder)) return fail("the disk is nearly full");
  } while (!is_readable(tar.exit_fd(), 20));
  if (tar.wait() == 0) return {};
  std::array<char, 512> text{};
  const auto size = std::max<ssize_t>(::pread(errors.get(), text.data(), text.size(), 0), 0);
  const std::string_view said(text.data(), static_cast<std::size_t>(size));
  return fail("the copy failed: {}", said.substr(0, said.find('\n')));
}

// Those that a kill or a loss of power has left.
void remove_old_drafts() {
  for (const auto& name : list_folder(".")) {
    std::error_code error;
    const auto age = fs::file_time_type::clock::now() - fs::last_write_time(name, error);
    if (name.starts_with(draft_prefix) && !error && age > std::chrono::days(1)) {
      std::ignore = remove_tree(name);
    }
  }
}

// The store's user cannot enter the state folder, so all paths here start in a level's folder.
class Service {
 public:
  Service(const HostSpec& spec, const JobPaths& paths, const StoredTools& stored, const Fd& channel,
          const Fd& job)
      : spec_(spec), paths_(paths), stored_(stored), channel_(channel), job_(job) {}

  int run() {
    const auto opened = open();
    while (auto request = next_message()) {
      if (!opened) {
        request->attached.reset();
        if (request->text != fetch_request) std::ignore = next_message();
        say(channel_, opened);
      } else if (request->text == fetch_request) {
        say(channel_, send_all(std::move(request->attached)));
      } else {
        keep(std::move(*request));
      }
    }
    return EXIT_SUCCESS;
  }

 private:
  Result<> open() {
    const User owner = store_user(spec_.sandbox);
    const auto open_levels = [&]() -> Result<> {
      for (std::size_t level = 0; level < stored_.levels().size(); ++level) {
        TRY(provide_folder(stored_.folder(level), owner, 0755));
        TRY_ASSIGN(levels_.emplace_back(),
                   open_file(stored_.folder(level), O_RDONLY | O_DIRECTORY));
      }
      return {};
    };
    auto opened = open_levels();
    if (spec_.sandbox.enabled) TRY(become(owner));
    return opened;
  }

  [[nodiscard]] std::optional<Envelope> next_message() const {
    std::array<pollfd, 2> waits{{{channel_.get(), POLLIN}, {job_.get(), POLLIN}}};
    TEMP_FAILURE_RETRY(::poll(waits.data(), waits.size(), -1));
    return waits[0].revents != 0 ? receive_envelope(channel_) : std::nullopt;
  }

  [[nodiscard]] Result<> enter(std::size_t level) const {
    if (::fchdir(levels_.at(level).get()) == 0) return {};
    return fail_errno("cannot enter the folder of the stored tools");
  }

  [[nodiscard]] Result<> send_all(Fd pipe) const {
    for (const auto& [level, folder] : stored_.tools()) {
      TRY(enter(level));
      TRY(run_tar(Direction::pack, folder, pipe, list_folder(folder)));
    }
    return {};
  }

  [[nodiscard]] Result<> enter_writable(const std::string& level) const {
    const auto& levels = stored_.levels();
    if (levels.empty()) return fail("the job's image is not known before the job starts");
    if (level != levels.front() && level != spec_.identity.trust_level) {
      return fail("the job may not write there");
    }
    return enter(static_cast<std::size_t>(std::ranges::find(levels, level) - levels.begin()));
  }

  // The text is "LEVEL/NAME/VERSION/ARCH".
  void keep(Envelope request) const {
    const auto slash = request.text.find('/');
    const std::string folder = StoredTools::folder_of(request.text.substr(slash + 1));
    const std::string draft = std::string(draft_prefix) + random_hex(8);
    const auto entered = enter_writable(request.text.substr(0, slash));
    // Of a great many tools the newest are shown, and this one is evidently still wanted.
    const bool is_there = entered && ::utimensat(AT_FDCWD, folder.c_str(), nullptr, 0) == 0;
    auto outcome = entered && !is_there ? receive(request.attached, draft) : entered;
    request.attached.reset();
    const auto verdict = next_message();
    if (outcome && !is_there && (!verdict || verdict->text != done)) {
      outcome = fail("{}", verdict ? verdict->text : "the job has ended");
    }
    // The job goes on while the copy reaches the disk. A loss of power must not leave half of it.
    say(channel_, outcome);
    if (!entered || is_there) return;
    if (outcome && flush_files(draft)) {
      ::renameat(AT_FDCWD, draft.c_str(), AT_FDCWD, folder.c_str());
    }
    std::ignore = remove_tree(draft);
  }

  [[nodiscard]] Result<> receive(const Fd& pipe, const fs::path& draft) const {
    remove_old_drafts();
    TRY(make_folders(draft));
    TRY(run_tar(Direction::unpack, draft, pipe));
    if (spec_.sandbox.enabled) return {};
    std::error_code error;
    const fs::path real = fs::canonical(paths_.tool_cache(), error);
    if (!error && real != paths_.tool_cache()) {
      TRY(replace_path(draft, real.string(), path_placeholder));
    }
    return replace_path(draft, paths_.tool_cache().string(), path_placeholder);
  }

  const HostSpec& spec_;
  const JobPaths& paths_;
  const StoredTools& stored_;
  const Fd& channel_;
  const Fd& job_;
  std::vector<Fd> levels_;
};

}  // namespace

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

Result<ToolClient> offer(const HostSpec& spec, const JobPaths& paths,
                         std::vector<SideService>& services) {
  TRY_ASSIGN(SocketPair ends, make_socket_pair(SOCK_SEQPACKET));
  const StoredTools stored(spec);
  services.push_back(
      {std::move(ends.first), [&spec, &paths, stored](const Fd& channel, const Fd& job) {
         return Service(spec, paths, stored, channel, job).run();
       }});
  return ToolClient(std::move(ends.second), !stored.tools().empty());
}

}  // namespace gpu_runner::tools
