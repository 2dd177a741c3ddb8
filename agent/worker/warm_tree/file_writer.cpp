#include "agent/worker/warm_tree/file_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <span>

#include "agent/common/system/parallel.hpp"
#include "agent/git/library.hpp"

namespace gpu_runner::warm {
namespace {

// Neighbours share a folder, whose lock threads would otherwise fight over.
constexpr std::size_t batch_size = 32;

bool create(const Fd& top, const WantedFile& file, std::string_view content) {
  const char* path = file.path.c_str();
  if (file.entry->mode == GIT_FILEMODE_LINK) {
    return ::symlinkat(std::string(content).c_str(), top.get(), path) == 0;
  }
  const mode_t mode = file.entry->mode == GIT_FILEMODE_BLOB_EXECUTABLE ? 0755 : 0644;
  const Fd output(::openat(top.get(), path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  return output && write_all(output.get(), content);
}

Result<> write_one(git_repository* mirror, const Fd& top, const WantedFile& file,
                   const timespec& time) {
  git::Blob blob;
  const int found = git_blob_lookup(blob.out(), mirror, &file.entry->id);
  if (found < 0) return git::check(found, "read " + file.path);
  const std::string_view content(static_cast<const char*>(git_blob_rawcontent(blob)),
                                 git_blob_rawsize(blob));
  if (!create(top, file, content)) return fail_errno("cannot write {}", file.path);
  return set_time(top.get(), file.path, time, *file.entry);
}

}  // namespace

Result<> write_files(const fs::path& mirror, const Fd& top, const std::vector<WantedFile>& files,
                     const timespec& time) {
  const std::size_t batches = (files.size() + batch_size - 1) / batch_size;
  const std::size_t threads = std::min(useful_threads(), batches);
  std::atomic<std::size_t> next = 0;
  return for_each_at_once(threads, threads, [&](std::size_t) -> Result<> {
    // libgit2's repositories serve one thread each.
    TRY_ASSIGN(const git::Repository repository, git::open_repository(mirror));
    for (std::size_t batch = next++; batch < batches; batch = next++) {
      const auto rest = std::span(files).subspan(batch * batch_size);
      for (const auto& file : rest.first(std::min(batch_size, rest.size()))) {
        TRY(write_one(repository, top, file, time));
      }
    }
    return {};
  });
}

}  // namespace gpu_runner::warm
