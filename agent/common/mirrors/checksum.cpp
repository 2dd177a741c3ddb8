#include "agent/common/mirrors/checksum.hpp"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

namespace gpu_runner::git {

Sha1::Sha1() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit_ex(context_.get(), EVP_sha1(), nullptr);
}

Sha1& Sha1::update(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Sha1::finish() {
  std::string sum(checksum_size, '\0');
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(sum.data()), nullptr);
  return sum;
}

void append_checksum(std::string& bytes) {
  bytes += Sha1().update(bytes).finish();
}

bool ends_with_checksum(std::string_view bytes) {
  return bytes.size() >= checksum_size &&
         bytes.ends_with(Sha1().update(bytes.substr(0, bytes.size() - checksum_size)).finish());
}

bool file_ends_with_checksum(const fs::path& path) {
  const auto file = open_file(path, O_RDONLY);
  struct stat status{};
  if (!file || ::fstat(file->get(), &status) != 0) return false;
  Sha1 sum;
  std::string block(mib, '\0');
  for (auto left = static_cast<std::size_t>(status.st_size); left > checksum_size;) {
    const ssize_t count = ::read(file->get(), block.data(), std::min(left - checksum_size, mib));
    if (count <= 0) return false;
    sum.update({block.data(), static_cast<std::size_t>(count)});
    left -= static_cast<std::size_t>(count);
  }
  return read_all(file->get(), checksum_size).value_or("") == sum.finish();
}

bool is_object_id(std::string_view text) {
  return text.size() == 2 * checksum_size &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isxdigit(c) != 0; });
}

}  // namespace gpu_runner::git
