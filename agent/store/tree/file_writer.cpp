#include "agent/store/tree/file_writer.hpp"

#include <fcntl.h>
#include <git2/sys/repository.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "agent/git/library.hpp"
#include "agent/git/parallel.hpp"

namespace gpu_runner::warm {
namespace {

// Neighbours share a folder, whose lock threads would otherwise fight over.
constexpr std::size_t batch_size = 32;

// Otherwise make would take a committed generated file for out of date.
bool keep_time(const Fd& output, const WantedFile& file) {
  constexpr std::int64_t second = 1'000'000'000;
  if (!file.modified) return true;
  const timespec time{*file.modified / second, *file.modified % second};
  const std::array times{time, time};
  return ::futimens(output.get(), times.data()) == 0;
}

// libgit2's objects serve one thread, so each has one of these.
class FileWriter {
 public:
  explicit FileWriter(const Fd& top) : top_(top) {}

  Result<> open(const fs::path& mirror, const std::vector<WantedFile>& attributes) {
    TRY_ASSIGN(repository_, git::open_repository(mirror));
    // In a bare repository libgit2 takes attributes from the index.
    git::Index index;
    TRY(git::check(git_index_new(index.out()), "read the attributes"));
    TRY(git::check(git_repository_set_index(repository_, index), "read the attributes"));
    for (const auto& file : attributes) {
      const git_index_entry entry{
          .mode = GIT_FILEMODE_BLOB, .id = file.entry->id, .path = file.path.c_str()};
      TRY(git::check(git_index_add(index, &entry), "read " + file.path));
    }
    return {};
  }

  Result<> write(const WantedFile& file) const {
    git::Blob blob;
    const int found = git_blob_lookup(blob.out(), repository_, &file.entry->id);
    if (found < 0) return git::check(found, "read " + file.path);
    const std::string_view content(static_cast<const char*>(git_blob_rawcontent(blob)),
                                   git_blob_rawsize(blob));
    if (file.entry->mode == GIT_FILEMODE_LINK) return write_link(file, std::string(content));
    if (!file.may_convert) return write_content(file, content);
    git_buf converted{};
    git_blob_filter_options options{.version = GIT_BLOB_FILTER_OPTIONS_VERSION,
                                    .flags = GIT_BLOB_FILTER_NO_SYSTEM_ATTRIBUTES};
    TRY(git::check(git_blob_filter(&converted, blob, file.path.c_str(), &options),
                   "convert " + file.path));
    auto written = write_content(file, {converted.ptr, converted.size});
    git_buf_dispose(&converted);
    return written;
  }

 private:
  Result<> write_content(const WantedFile& file, std::string_view content) const {
    const mode_t mode = file.entry->mode == GIT_FILEMODE_BLOB_EXECUTABLE ? 0755 : 0644;
    const Fd output(
        ::openat(top_.get(), file.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    struct stat status{};
    if (!output || !write_all(output.get(), content) || !keep_time(output, file) ||
        ::fstat(output.get(), &status) != 0) {
      return fail_errno("cannot write {}", file.path);
    }
    file.entry->stamp = Stamp::of(status);
    return {};
  }

  Result<> write_link(const WantedFile& file, const std::string& target) const {
    struct stat status{};
    if (::symlinkat(target.c_str(), top_.get(), file.path.c_str()) != 0 ||
        ::fstatat(top_.get(), file.path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      return fail_errno("cannot write {}", file.path);
    }
    file.entry->stamp = Stamp::of(status);
    return {};
  }

  const Fd& top_;
  git::Repository repository_;
};

}  // namespace

Result<> write_files(const fs::path& mirror, const Fd& top, const std::vector<WantedFile>& files,
                     const std::vector<WantedFile>& attributes) {
  const std::size_t batches = (files.size() + batch_size - 1) / batch_size;
  const std::size_t threads = std::min(git::useful_threads(), batches);
  std::atomic<std::size_t> next = 0;
  return git::for_each_at_once(threads, threads, [&](std::size_t) -> Result<> {
    FileWriter writer(top);
    TRY(writer.open(mirror, attributes));
    for (std::size_t batch = next++; batch < batches; batch = next++) {
      const auto rest = std::span(files).subspan(batch * batch_size);
      for (const auto& file : rest.first(std::min(batch_size, rest.size()))) {
        TRY(writer.write(file));
      }
    }
    return {};
  });
}

}  // namespace gpu_runner::warm
