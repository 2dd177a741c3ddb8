#include "agent/worker/steps/artifacts_file.hpp"

#include <algorithm>
#include <cctype>

#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t largest_file = mib;
constexpr std::size_t most_subjects = 500;

Value make_subject(std::string_view name, std::string digest, const char* kind) {
  return Object{{"name", name}, {"digest", std::move(digest)}, {"kind", kind}};
}

Result<Value> image_subject(std::string_view text) {
  const auto at = text.rfind('@');
  const std::string_view digest =
      at == 0 || at == std::string_view::npos ? "" : text.substr(at + 1);
  const std::string_view algorithm = digest.substr(0, digest.find(':'));
  const std::string_view hex = digest.substr(std::min(algorithm.size() + 1, digest.size()));
  const bool known = algorithm == "sha256" || algorithm == "sha384" || algorithm == "sha512";
  const auto is_hex = [](unsigned char c) { return std::isxdigit(c) != 0; };
  if (!known || hex.empty() || !std::ranges::all_of(hex, is_hex)) {
    return fail("oci:// entries must include an @sha{{256,384,512}}:<hex> digest");
  }
  const auto digits = *parse_integer(algorithm.substr(3)) / 4;
  if (std::ssize(hex) != digits) {
    return fail("digest '{}' must be {} hex characters, got {}", algorithm, digits, hex.size());
  }
  return make_subject(text.substr(0, at), to_lower(digest), "oci");
}

Result<fs::path> locate(std::string_view declared, const StepPaths& paths) {
  if (!declared.starts_with('/')) return (paths.workspace / declared).lexically_normal();
  if (!paths.from_container) return fs::path(declared);
  if (auto mapped = paths.from_container(declared)) return std::move(*mapped);
  return fail(
      "absolute path '{}' is not inside a volume mounted into the container and cannot be resolved",
      declared);
}

Result<Value> file_subject(std::string_view declared, const StepPaths& paths) {
  if (declared.empty()) return fail("file:// entries must include a path");
  TRY_ASSIGN(const fs::path path, locate(declared, paths));
  if (is_folder(path)) return fail("'{}' is a directory, not a regular file", declared);
  if (!path_exists(path)) {
    if (declared.starts_with('/')) return fail("file '{}' does not exist", declared);
    return fail(
        "file '{}' does not exist (relative paths are resolved against the workspace root '{}')",
        declared, paths.workspace.string());
  }
  TRY_ASSIGN(const Fd file, open_regular_file(path));
  TRY_ASSIGN(const std::string digest, sha256_of_stream(file.get()));
  return make_subject(path.filename().string(), "sha256:" + to_hex(digest), "file");
}

// In lower case; empty if the line does not start with one.
std::string scheme_of(std::string_view line) {
  const std::string scheme =
      contains(line, "://") ? to_lower(line.substr(0, line.find("://"))) : "";
  const bool valid =
      !scheme.empty() && scheme.front() >= 'a' &&
      scheme.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+.-") == std::string::npos;
  return valid ? scheme : "";
}

Result<Value> parse_subject(std::string_view line, const StepPaths& paths) {
  if (contains(line, "=")) return fail("entries containing '=' are reserved and not permitted");
  const std::string scheme = scheme_of(line);
  if (scheme.empty()) {
    auto image = image_subject(line);
    return image ? image : file_subject(line, paths);
  }
  const std::string_view rest = line.substr(scheme.size() + 3);
  if (scheme == "file") return file_subject(rest, paths);
  if (scheme == "oci") return image_subject(rest);
  return fail("unsupported URI scheme");
}

Failure bad_line(int number, std::string_view problem) {
  return fail("Invalid $GITHUB_ARTIFACTS entry on line {}: {}", number, problem);
}

// By the number of their line.
Result<std::map<int, Value>> read_subjects(const fs::path& file, const StepPaths& paths) {
  std::error_code error;
  const auto size = fs::file_size(file, error);
  if (!error && size > largest_file) {
    return fail("$GITHUB_ARTIFACTS file exceeds the maximum size of {} KiB (got {} KiB).",
                largest_file / kib, size / kib);
  }
  TRY_ASSIGN(const std::string text, read_regular_file(file, largest_file));
  std::map<int, Value> subjects;
  int number = 0;
  for (const auto& written : split(without_bom(text), '\n')) {
    ++number;
    const std::string_view line = trim(written);
    if (line.empty() || line.starts_with('#')) continue;
    auto subject = parse_subject(line, paths);
    if (!subject) return bad_line(number, subject.error().message);
    subjects[number] = std::move(*subject);
  }
  return subjects;
}

}  // namespace

Result<std::size_t> ArtifactSubjects::add_file(const fs::path& file, const StepPaths& paths) {
  if (!path_exists(file)) return 0;
  TRY_ASSIGN(const auto declared, read_subjects(file, paths));
  const std::size_t before = subjects_.size();
  for (const auto& [number, subject] : declared) {
    const std::string& name = subject["name"].string();
    if (!subjects_.contains(name) && subjects_.size() == most_subjects) {
      return bad_line(
          number,
          fmt::format("The job has exceeded the maximum of {} declared artifacts.", most_subjects));
    }
    const std::string& known = subjects_.emplace(name, subject).first->second["digest"].string();
    if (known != subject["digest"].string()) {
      return bad_line(number, fmt::format("Conflicting digest for artifact '{}': previously "
                                          "declared as '{}', now declared as '{}'.",
                                          name, known, subject["digest"].string()));
    }
  }
  return subjects_.size() - before;
}

Array ArtifactSubjects::to_array() const {
  Array all;
  for (const auto& entry : subjects_) {
    all.push_back(entry.second);
  }
  return all;
}

std::string ArtifactSubjects::list_json() const {
  return to_json(Object{{"version", 1}, {"subjects", to_array()}});
}

}  // namespace gpu_runner
