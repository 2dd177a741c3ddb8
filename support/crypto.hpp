// Hashes, random names and the encodings that go with them.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "support/error.hpp"

struct evp_md_ctx_st;

namespace gpu_runner {

class Sha256 {
 public:
  Sha256();
  void update(std::string_view data);
  // The 32 raw bytes.
  [[nodiscard]] std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

[[nodiscard]] std::string sha256_hex(std::string_view data);

// The 32 raw bytes for everything that can be read from `fd`.
[[nodiscard]] Result<std::string> sha256_of_stream(int fd);

[[nodiscard]] std::string to_hex(std::string_view bytes);
[[nodiscard]] std::string to_base64(std::string_view bytes);
[[nodiscard]] std::optional<std::string> from_base64(std::string_view text);

// Twice as many digits as `bytes`, from the kernel's generator.
[[nodiscard]] std::string random_hex(std::size_t bytes);
[[nodiscard]] std::string random_uuid();

}  // namespace gpu_runner
