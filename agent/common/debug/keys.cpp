#include "agent/common/debug/keys.hpp"

#include <algorithm>

#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner::debug {
namespace {

// A key is a row of at least two strings, each after its length. The first repeats the type.
bool is_whole_key(std::string_view bytes, std::string_view type) {
  int count = 0;
  for (; bytes.size() >= 4; ++count) {
    std::size_t length = 0;
    for (const char byte : bytes.substr(0, 4)) {
      length = length << 8 | static_cast<unsigned char>(byte);
    }
    bytes.remove_prefix(4);
    if (length > bytes.size() || (count == 0 && bytes.substr(0, length) != type)) return false;
    bytes.remove_prefix(length);
  }
  return count >= 2 && bytes.empty();
}

bool is_plain_type(std::string_view type) {
  const auto fits = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '@' || c == '.';
  };
  return (type.starts_with("ssh-") || type.starts_with("ecdsa-") || type.starts_with("sk-")) &&
         std::ranges::all_of(type, fits);
}

}  // namespace

std::string Key::fingerprint() const {
  Sha256 hash;
  hash.update(from_base64(line.substr(line.find(' ') + 1)).value_or(""));
  return "SHA256:" + replace_all(to_base64(hash.finish()), "=", "");
}

std::optional<Key> parse_key(std::string_view line) {
  auto words = split(replace_all(trim(line), "\t", " "), ' ');
  std::erase(words, "");
  if (words.size() < 2 || !is_plain_type(words[0])) return std::nullopt;
  const auto bytes = from_base64(words[1]);
  if (!bytes || !is_whole_key(*bytes, words[0])) return std::nullopt;
  return Key{words[0] + " " + to_base64(*bytes), join({words.begin() + 2, words.end()}, " ")};
}

void add_key_file(FoundKeys& found, const fs::path& file) {
  const auto text = read_regular_file(file, mib).map(decode_typed_text);
  if (!text) {
    found.problems.push_back(fmt::format("A key file is left out: {}.", text.error().message));
    return;
  }
  if (contains(*text, "PRIVATE KEY-----")) {
    found.problems.push_back(
        fmt::format("{} is a private key; name its .pub file instead.", file.string()));
    return;
  }
  std::vector<std::string> malformed;
  int number = 0;
  for (const auto& line : split(*text, '\n')) {
    ++number;
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    if (auto key = parse_key(line)) {
      if (key->owner.empty()) key->owner = file.string();
      found.keys.push_back(std::move(*key));
    } else if (malformed.size() < 10) {
      malformed.push_back(std::to_string(number));
    }
  }
  if (malformed.empty()) return;
  found.problems.push_back(fmt::format(
      "Line {} of {} is no public key and is left out; write 'TYPE BASE64 [COMMENT]', as in a "
      ".pub file.",
      join(malformed, ", "), file.string()));
}

}  // namespace gpu_runner::debug
