#include "agent/container/gate/images/archives.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <memory>
#include <optional>

namespace gpu_runner::gate {
namespace {

using Archive = std::unique_ptr<archive, int (*)(archive*)>;

constexpr std::size_t block_size = 128 * kib;
constexpr std::size_t longest_file = 4 * mib;
constexpr std::string_view ignore_file = ".dockerignore";

Archive make_reader() {
  Archive reader(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(reader.get());
  archive_read_support_filter_gzip(reader.get());
  return reader;
}

Failure failure_of(const Archive& which) {
  const char* cause = archive_error_string(which.get());
  return fail("cannot pass on the build context: {}", cause != nullptr ? cause : "it broke off");
}

Result<std::string> read_content(const Archive& reader, archive_entry* entry) {
  const auto size = static_cast<std::size_t>(archive_entry_size(entry));
  if (size > longest_file) return fail("{} is too large", archive_entry_pathname(entry));
  std::string content(size, '\0');
  if (archive_read_data(reader.get(), content.data(), size) != std::ssize(content)) {
    return failure_of(reader);
  }
  return content;
}

la_ssize_t receive(archive* /*reader*/, void* stream, const void** data) {
  const auto piece = static_cast<HttpStream*>(stream)->read_piece();
  if (!piece) return -1;
  *data = piece->data();
  return std::ssize(*piece);
}

la_ssize_t send(archive* /*writer*/, void* stream, const void* data, std::size_t size) {
  const std::string_view piece(static_cast<const char*>(data), size);
  return static_cast<HttpStream*>(stream)->write_piece(piece) ? std::ssize(piece) : -1;
}

class ContextCopy {
 public:
  explicit ContextCopy(const DockerfileSwap& swap) : swap_(swap) {}

  Answer<> run(HttpStream& client, HttpStream& engine) {
    // This format takes names as bytes, whatever the locale.
    archive_write_set_format_gnutar(writer_.get());
    archive_write_set_bytes_per_block(writer_.get(), block_size);
    archive_write_set_bytes_in_last_block(writer_.get(), 1);
    archive_write_open(writer_.get(), &engine, nullptr, send, nullptr);
    if (archive_read_open(reader_.get(), &client, nullptr, receive, nullptr) != ARCHIVE_OK) {
      return failure_of(reader_);
    }
    TRY(copy_entries());
    if (!dockerfile_) return deny(400, "the build context has no plain file {}", swap_.path);
    TRY_ASSIGN(const std::string rewritten, swap_.rewrite(*dockerfile_));
    // What is listed there is kept out of the image.
    const std::string ignored = ignored_.value_or(std::string(ignore_file));
    TRY(add_file(std::string(ignore_file), fmt::format("{}\n{}\n", ignored, swap_.new_path)));
    TRY(add_file(swap_.new_path, rewritten));
    if (archive_write_close(writer_.get()) != ARCHIVE_OK) return failure_of(writer_);
    TRY(engine.end_body());
    return {};
  }

 private:
  Result<> copy_entries() {
    for (;;) {
      archive_entry* entry = nullptr;
      const int status = archive_read_next_header(reader_.get(), &entry);
      if (status == ARCHIVE_EOF) return {};
      if (status < ARCHIVE_WARN || archive_entry_pathname(entry) == nullptr) {
        return failure_of(reader_);
      }
      TRY(copy_entry(entry));
    }
  }

  Result<> copy_entry(archive_entry* entry) {
    const fs::path path = fs::path(archive_entry_pathname(entry)).lexically_normal();
    const bool is_file = archive_entry_filetype(entry) == AE_IFREG;
    if (path == ignore_file) {
      TRY_ASSIGN(ignored_, read_content(reader_, entry));
      return {};
    }
    if (archive_write_header(writer_.get(), entry) < ARCHIVE_WARN) return failure_of(writer_);
    if (is_file && path == fs::path(swap_.path).lexically_normal()) {
      TRY_ASSIGN(dockerfile_, read_content(reader_, entry));
      return write(*dockerfile_);
    }
    for (;;) {
      const la_ssize_t count = archive_read_data(reader_.get(), buffer_.data(), buffer_.size());
      if (count <= 0) return count == 0 ? Result<>() : failure_of(reader_);
      TRY(write({buffer_.data(), static_cast<std::size_t>(count)}));
    }
  }

  Result<> write(std::string_view data) {
    const bool written = archive_write_data(writer_.get(), data.data(), data.size()) >= 0;
    return written ? Result<>() : failure_of(writer_);
  }

  Result<> add_file(const std::string& path, std::string_view content) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    archive_entry_set_pathname(entry.get(), path.c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_size(entry.get(), std::ssize(content));
    if (archive_write_header(writer_.get(), entry.get()) < ARCHIVE_WARN) return failure_of(writer_);
    return write(content);
  }

  const DockerfileSwap& swap_;
  Archive reader_ = make_reader();
  Archive writer_{archive_write_new(), archive_write_free};
  std::string buffer_ = std::string(block_size, '\0');
  std::optional<std::string> dockerfile_;
  std::optional<std::string> ignored_;
};

}  // namespace

Answer<> copy_context(HttpStream& client, HttpStream& engine, const DockerfileSwap& swap) {
  return ContextCopy(swap).run(client, engine);
}

std::string first_file_of(std::string_view archive) {
  const Archive reader = make_reader();
  archive_entry* entry = nullptr;
  if (archive_read_open_memory(reader.get(), archive.data(), archive.size()) != ARCHIVE_OK ||
      archive_read_next_header(reader.get(), &entry) != ARCHIVE_OK) {
    return {};
  }
  return read_content(reader, entry).value_or("");
}

}  // namespace gpu_runner::gate
