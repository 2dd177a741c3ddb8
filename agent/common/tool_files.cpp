#include "agent/common/tool_files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>
#include <functional>
#include <memory>

#include "support/crypto.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace gpu_runner::tools {
namespace {

// Python writes these whenever it runs, and checks them against their sources.
constexpr std::string_view python_cache = "__pycache__";

struct FileState {
  mode_t mode = 0;
  std::size_t size = 0;
  FileTime born{};
  FileTime written{};
  FileTime changed{};
};

Result<FileState> state_of(const fs::path& path) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME,
              &status) != 0) {
    return fail_errno("cannot read {}", path.string());
  }
  const auto time = [](const statx_timestamp& stamp) -> FileTime {
    constexpr std::int64_t most_seconds = 9'000'000'000;
    return std::chrono::seconds(std::clamp<std::int64_t>(stamp.tv_sec, 0, most_seconds)) +
           FileTime(stamp.tv_nsec);
  };
  const FileTime changed = time(status.stx_ctime);
  // An archive may date its files in the future.
  return FileState{status.stx_mode, status.stx_size,
                   (status.stx_mask & STATX_BTIME) != 0 ? time(status.stx_btime) : changed,
                   std::min(time(status.stx_mtime), changed), changed};
}

using Visitor = std::function<Result<>(const fs::path&, const FileState&)>;

// `path` and all below it, but for entries of the name `skipped`. Follows no link.
Result<> visit_files(const fs::path& path, std::string_view skipped, const Visitor& visit) {
  TRY_ASSIGN(const FileState state, state_of(path));
  TRY(visit(path, state));
  if (!S_ISDIR(state.mode)) return {};
  for (const auto& name : list_folder(path)) {
    if (name != skipped) TRY(visit_files(path / name, skipped, visit));
  }
  return {};
}

// The times of a folder tell of entries that were removed or moved in.
bool has_changed(const fs::path& path, const FileState& state, FileTime marked, bool modes_count) {
  const FileTime last = modes_count ? state.changed : state.written;
  if (state.born > marked) return true;
  if (last <= marked) return false;
  // A folder is stamped a moment after the entry that is made in it.
  const auto cache = state_of(path / python_cache);
  return !cache || cache->born <= marked || cache->born + std::chrono::milliseconds(20) < last;
}

// A link to the host's files, such as /usr/bin/python3, leads to the same in the next job.
bool leaves_tool(const fs::path& link, const Installation& installation) {
  std::error_code error;
  const fs::path target = fs::read_symlink(link, error);
  if (target.is_relative()) {
    return !is_within(link.parent_path() / target, installation.tool_cache / installation.tool);
  }
  const auto holds = [&](const fs::path& folder) { return is_within(target, folder); };
  const auto holds_in_tool = [&](const fs::path& root) { return holds(root / installation.tool); };
  return std::ranges::none_of(installation.tool_cache_paths, holds_in_tool) &&
         (std::ranges::any_of(installation.tool_cache_paths, holds) ||
          std::ranges::any_of(installation.job_folders, holds));
}

std::vector<fs::path> real_subfolders(const fs::path& parent) {
  std::vector<fs::path> folders;
  for (const auto& name : list_folder(parent)) {
    const auto state = state_of(parent / name);
    if (state && S_ISDIR(state->mode)) folders.push_back(parent / name);
  }
  return folders;
}

Result<> replace_in_link(const fs::path& link, std::string_view from, std::string_view to) {
  std::error_code error;
  const std::string target = fs::read_symlink(link, error);
  if (!contains(target, from)) return {};
  if (fs::remove(link, error)) fs::create_symlink(replace_all(target, from, to), link, error);
  if (error) return fail("cannot change {}: {}", link.filename().string(), error.message());
  return {};
}

// In place, so that hard links stay.
Result<> replace_in_file(const fs::path& path, const FileState& state, std::string_view from,
                         std::string_view to) {
  TRY_ASSIGN(const Fd file, open_file(path, O_RDONLY));
  void* start = ::mmap(nullptr, state.size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return fail_errno("cannot read {}", path.filename().string());
  const auto unmap = [&](void* address) { ::munmap(address, state.size); };
  const std::unique_ptr<void, decltype(unmap)> mapped(start, unmap);
  if (::memmem(start, state.size, from.data(), from.size()) == nullptr) return {};
  if (std::memchr(start, '\0', state.size) != nullptr) {
    return fail("{} holds the path of this job's tool cache", path.filename().string());
  }
  const std::string text = replace_all({static_cast<const char*>(start), state.size}, from, to);
  ::fchmod(file.get(), S_IRUSR | S_IWUSR);
  auto written = write_file(path, text);
  ::fchmod(file.get(), state.mode & ACCESSPERMS);
  return written;
}

// A copy must not take the room that running jobs need.
bool has_room(const fs::path& folder) {
  constexpr std::uint64_t ample = 2048 * mib;
  struct statvfs disk{};
  return ::statvfs(folder.c_str(), &disk) == 0 &&
         disk.f_bavail * disk.f_frsize >= std::min(ample, disk.f_blocks * disk.f_frsize / 5) &&
         disk.f_favail >= disk.f_files / 20;
}

}  // namespace

FileTime file_time_now() {
  timespec time{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + FileTime(time.tv_nsec);
}

std::vector<std::string> list_tools(const fs::path& tool_cache) {
  std::vector<std::string> tools;
  for (const auto& name : real_subfolders(tool_cache)) {
    for (const auto& version : real_subfolders(name)) {
      for (const auto& folder : real_subfolders(version)) {
        if (!path_exists(folder.string() + std::string(marker_suffix))) continue;
        tools.push_back(folder.lexically_relative(tool_cache));
      }
    }
  }
  return tools;
}

// What follows the marker may be the installer's own work, or packages that only this job wants.
// Nothing tells the two apart, and a tool with the one or without the other would be wrong.
Result<> check_installation(const Installation& installation) {
  const fs::path folder = installation.tool_cache / installation.tool;
  TRY_ASSIGN(const FileState marker, state_of(folder.string() + std::string(marker_suffix)));
  if (marker.written < installation.step_start) {
    return fail("it was moved or unpacked there together with its marker");
  }
  return visit_files(
      folder, python_cache, [&](const fs::path& path, const FileState& state) -> Result<> {
        const auto name = [&] { return path.lexically_relative(folder.parent_path()).string(); };
        if (has_changed(path, state, marker.written, installation.other_steps_ran)) {
          return fail("{} was changed after the tool was marked complete", name());
        }
        if (S_ISLNK(state.mode) && leaves_tool(path, installation)) {
          return fail("the link {} leads to other files of this job", name());
        }
        if (S_ISLNK(state.mode) || S_ISDIR(state.mode) || S_ISREG(state.mode)) return {};
        return fail("{} is a socket, pipe or device", name());
      });
}

Result<> replace_path(const fs::path& folder, std::string_view from, std::string_view to) {
  return visit_files(folder, python_cache,
                     [&](const fs::path& path, const FileState& state) -> Result<> {
                       if (S_ISLNK(state.mode)) return replace_in_link(path, from, to);
                       if (!S_ISREG(state.mode) || state.size < from.size()) return {};
                       return replace_in_file(path, state, from, to);
                     });
}

// Not syncfs(), which would wait for all that other jobs have written. Starting every write before
// waiting for the first lets them share the file system's commits.
Result<> flush_files(const fs::path& folder) {
  const auto for_each = [&](int (*flush)(int)) {
    return visit_files(folder, {}, [&](const fs::path& path, const FileState& state) -> Result<> {
      if (!S_ISREG(state.mode) && !S_ISDIR(state.mode)) return {};
      TRY_ASSIGN(const Fd file, open_file(path, O_RDONLY));
      return flush(file.get()) == 0 ? Result<>() : fail_errno("cannot write {}", path.string());
    });
  };
  std::ignore =
      for_each([](int file) { return ::sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE); });
  return for_each(::fsync);
}

void say(const Fd& channel, const Result<>& outcome) {
  const std::string_view text = outcome ? done : outcome.error().message;
  ::send(channel.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

Result<> run_tar(Direction direction, const fs::path& folder, const Fd& pipe,
                 const std::vector<std::string>& names) {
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

std::string folder_of(std::string_view tool) {
  return sha256_hex(tool).substr(0, 20);
}

}  // namespace gpu_runner::tools
