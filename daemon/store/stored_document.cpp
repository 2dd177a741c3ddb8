#include "daemon/store/stored_document.hpp"

#include <cstdio>

#include "protocol/value/json.hpp"

namespace gpu_runner {

Result<> store_document(const fs::path& file, int format, Object document) {
  const std::string aside = file.string() + ".new";
  document.set("format", format);
  TRY(write_file(aside, to_json(std::move(document)), 0600));
  if (std::rename(aside.c_str(), file.c_str()) == 0) return {};
  return fail_errno("cannot write {}", file.string());
}

Result<Value> load_document(const fs::path& file, int newest) {
  TRY_ASSIGN(const std::string text, read_file(file, 256 * mib));
  // The parser's message could quote a secret.
  Value document = parse_json(text).value_or(Value());
  const auto format = document["format"].integer();
  if (format < 1) return fail("{} is damaged", file.string());
  if (format > newest) {
    return bad_input("{} was written by a newer gpu-runner; install that one again", file.string());
  }
  return document;
}

}  // namespace gpu_runner
