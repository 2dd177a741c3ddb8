// What git's indexes and packs share: their numbers, and the SHA-1 at their end, which guards
// against accidents only.
#pragma once

#include <arpa/inet.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "support/files.hpp"

struct evp_md_ctx_st;

namespace gpu_runner::git {

constexpr std::size_t checksum_size = 20;

// The low 32 bits of each, the highest byte first.
template <typename... Numbers>
void put_numbers(std::string& bytes, Numbers... numbers) {
  const std::array words{htonl(static_cast<std::uint32_t>(numbers))...};
  bytes.append(reinterpret_cast<const char*>(words.data()), sizeof words);
}

class Sha1 {
 public:
  Sha1();
  Sha1& update(std::string_view bytes);
  [[nodiscard]] std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

void append_checksum(std::string& bytes);
[[nodiscard]] bool ends_with_checksum(std::string_view bytes);

// For a file of any size. False also if it cannot be read.
[[nodiscard]] bool file_ends_with_checksum(const fs::path& path);

// Forty hexadecimal digits.
[[nodiscard]] bool is_object_id(std::string_view text);

}  // namespace gpu_runner::git
