#include "agent/log/secret_forms.hpp"

#include <algorithm>
#include <cctype>

#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Forms = std::vector<std::string>;

// Shorter parts of a secret would hide ordinary words.
constexpr std::size_t shortest_base64_part = 4;
constexpr std::size_t shortest_ampersand_part = 6;

// The characters that the secret alone decides, when `offset` other bytes stand before it.
std::string base64_core(std::string_view secret, std::size_t offset) {
  const std::string encoded = to_base64(std::string(offset, '\0').append(secret));
  const std::size_t begin = (8 * offset + 5) / 6;
  const std::size_t end = 8 * (offset + secret.size()) / 6;
  return end >= begin + shortest_base64_part ? encoded.substr(begin, end - begin) : "";
}

void add_base64(Forms& forms, std::string_view secret) {
  for (std::size_t shift = 0; shift < 3; ++shift) {
    if (shift < secret.size()) forms.push_back(to_base64(secret.substr(shift)));
    forms.push_back(base64_core(secret, shift));
  }
  // The base64 program breaks its output into lines, none of which would hold a whole form.
  constexpr std::size_t columns = 76;
  const std::string core = base64_core(secret, 0);
  for (std::size_t at = 0; at + shortest_base64_part <= core.size(); at += columns) {
    forms.push_back(core.substr(at, columns));
  }
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte < 0x80 && std::isalnum(byte) != 0) || contains("-._~", {&c, 1})) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", byte);
    }
  }
  return encoded;
}

std::string xml_escaped(std::string_view text) {
  std::string escaped = replace_all(text, "&", "&amp;");
  escaped = replace_all(escaped, "<", "&lt;");
  escaped = replace_all(escaped, ">", "&gt;");
  escaped = replace_all(escaped, "\"", "&quot;");
  return replace_all(escaped, "'", "&apos;");
}

void add_escapes(Forms& forms, std::string_view secret) {
  forms.push_back(replace_all(secret, "\"", "\\\""));
  forms.push_back(replace_all(secret, "'", "''"));
  const std::string json = to_json(secret);
  forms.push_back(json.substr(1, json.size() - 2));
  forms.push_back(percent_encoded(secret));
  forms.push_back(xml_escaped(secret));
  // As the line splitter hands it on.
  forms.push_back(replace_all(repair_utf8(secret), std::string_view("\0", 1), "\xef\xbf\xbd"));
}

// PowerShell's errors put colour codes around an ampersand, which divides the secret.
void add_ampersand_parts(Forms& forms, std::string_view secret) {
  if (!contains(secret, "&")) return;
  const auto plus = secret.find("&+");
  const bool has_plus = plus != std::string_view::npos;
  const std::size_t head_size = has_plus ? plus + 2 : secret.rfind('&') + 1;
  const std::size_t tail_start = std::min(head_size + (has_plus ? 1 : 0), secret.size());
  for (const auto part : {secret.substr(0, head_size), secret.substr(tail_start)}) {
    if (part.size() >= shortest_ampersand_part) forms.emplace_back(part);
  }
}

}  // namespace

std::vector<std::string> secret_forms(std::string_view secret) {
  Forms forms{std::string(secret)};
  add_base64(forms, secret);
  add_escapes(forms, secret);
  add_ampersand_parts(forms, secret);
  if (secret.size() > 8 && secret.starts_with('"') && secret.ends_with('"')) {
    forms.emplace_back(secret.substr(1, secret.size() - 2));
  }
  std::erase(forms, "");
  std::ranges::sort(forms);
  forms.erase(std::unique(forms.begin(), forms.end()), forms.end());
  return forms;
}

}  // namespace gpu_runner
