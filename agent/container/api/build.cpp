#include "agent/container/api/build.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "agent/container/api/ignore_file.hpp"
#include "protocol/http/url.hpp"
#include "support/regular_file.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

class TarWriter {
 public:
  explicit TarWriter(const BodySink& sink) : sink_(sink) {
    archive_write_set_format_gnutar(tar_.get());
    archive_write_open(tar_.get(), this, nullptr, pass_on, nullptr);
  }
  TarWriter(const TarWriter&) = delete;
  TarWriter& operator=(const TarWriter&) = delete;

  // Passes over what is no file, folder or link.
  Result<> add(const fs::path& path, const std::string& name) {
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0) return fail_errno("cannot read {}", path.string());
    const mode_t mode = status.st_mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) return {};
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_copy_pathname(entry.get(), name.c_str());
    archive_entry_set_mode(entry.get(), mode);
    archive_entry_set_mtime(entry.get(), status.st_mtime, 0);
    archive_entry_set_size(entry.get(), S_ISREG(mode) ? status.st_size : 0);
    if (std::error_code ignored; S_ISLNK(mode)) {
      archive_entry_copy_symlink(entry.get(), fs::read_symlink(path, ignored).c_str());
    }
    if (archive_write_header(tar_.get(), entry.get()) < ARCHIVE_WARN && sent_) {
      return fail("cannot pack {}", path.string());
    }
    return S_ISREG(mode) ? add_content(path) : sent_;
  }

  Result<> finish() {
    archive_write_close(tar_.get());
    return sent_;
  }

 private:
  static la_ssize_t pass_on(archive*, void* self, const void* bytes, std::size_t count) {
    auto& writer = *static_cast<TarWriter*>(self);
    if (writer.sent_) writer.sent_ = writer.sink_({static_cast<const char*>(bytes), count});
    return static_cast<la_ssize_t>(count);
  }

  Result<> add_content(const fs::path& path) {
    TRY_ASSIGN(const Fd file, open_regular_file(path));
    std::array<char, 64 * kib> block;
    for (ssize_t count = 0;
         sent_ && (count = ::read(file.get(), block.data(), block.size())) != 0;) {
      if (count < 0) return fail_errno("cannot read {}", path.string());
      archive_write_data(tar_.get(), block.data(), static_cast<std::size_t>(count));
    }
    return sent_;
  }

  const BodySink& sink_;
  Result<> sent_;
  std::unique_ptr<archive, decltype(&archive_write_free)> tar_{archive_write_new(),
                                                               archive_write_free};
};

Result<> send_context(const fs::path& dockerfile, const BodySink& sink) {
  const fs::path folder = dockerfile.parent_path();
  const IgnoreFile ignored(read_regular_file(folder / ".dockerignore", mib).value_or(""));
  TarWriter tar(sink);
  std::error_code error;
  for (fs::recursive_directory_iterator each(folder, error), end; !error && each != end;
       each.increment(error)) {
    const std::string name = each->path().lexically_relative(folder);
    // The engine needs these two, and drops them itself if they are to be ignored.
    const bool needed = each->path() == dockerfile || name == ".dockerignore";
    if (needed || !ignored.excludes(name)) TRY(tar.add(each->path(), name));
  }
  if (error) return fail("cannot read all of {}: {}", folder.string(), error.message());
  return tar.finish();
}

Result<> build(const Client& client, const fs::path& dockerfile, const std::string& tag,
               StepLog& log) {
  const auto upload = [&](const BodySink& sink) {
    return send_context(dockerfile, [&](std::string_view piece) -> Result<> {
      if (client.should_stop()) return fail("the build was stopped");
      return sink(piece);
    });
  };
  const Call call{
      .method = "POST",
      .target = fmt::format("/build?t={}&dockerfile={}&rm=1&forcerm=1", escape_url_component(tag),
                            escape_url_component(dockerfile.filename().string())),
      .upload = upload,
      .patience = std::chrono::hours(24)};
  TRY_ASSIGN(Answer answer, client.open(call));
  return read_reports(answer, [&](const Value& report) {
    for (const auto& line : split(report["stream"].string(), '\n')) {
      if (!trim(line).empty()) log.say(line);
    }
  });
}

}  // namespace

Result<> build_image(const Client& client, const fs::path& dockerfile, const std::string& tag,
                     StepLog& log) {
  if (!path_exists(dockerfile)) return fail("File not found: '{}'", dockerfile.string());
  log.say(fmt::format("##[group]Build {}", dockerfile.string()));
  const auto built = build(client, dockerfile, tag, log);
  log.line("##[endgroup]");
  if (!built) return fail("Cannot build {}: {}", dockerfile.string(), built.error().message);
  return {};
}

}  // namespace gpu_runner::container
