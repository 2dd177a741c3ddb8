#include "config/values.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Unit {
  std::string_view name;
  std::int64_t milliseconds;
};

constexpr std::array<Unit, 4> units{{{"h", 3'600'000}, {"m", 60'000}, {"s", 1000}, {"ms", 1}}};

struct SizeUnit {
  std::string_view name;
  double bytes;
};

// clang-format off
constexpr auto size_units = std::to_array<SizeUnit>({
    {"", 0x1p30}, {"k", 1e3}, {"M", 1e6}, {"G", 1e9}, {"T", 1e12},
    {"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}});
// clang-format on

constexpr std::string_view number_characters = "0123456789.";

std::optional<double> take_number(std::string_view& text) {
  const auto digits = take_bytes(text, text.find_first_not_of(number_characters));
  double number = 0;
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || stop != digits.end()) return std::nullopt;
  return number;
}

bool is_control(unsigned char c) {
  return c < ' ' || c == 0x7f;
}

bool is_name_character(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_';
}

// A path is no secret, and only the part that is wrong is quoted.
Result<> check_no_shell_syntax(std::string_view paths) {
  const auto part = find_shell_syntax(paths);
  if (part.empty()) return {};
  return fail("holds '{}', which only a shell expands; write the path in full", part);
}

}  // namespace

std::string_view find_shell_syntax(std::string_view paths) {
  for (std::size_t at = 0; at < paths.size(); ++at) {
    if (paths[at] == '~' && (at == 0 || paths[at - 1] == ':')) return paths.substr(at, 1);
    if (paths[at] != '$') continue;
    const auto rest = paths.substr(at + 1);
    if (rest.starts_with('{') || rest.starts_with('(')) {
      return paths.substr(at, std::min(rest.find_first_of("})"), rest.size()) + 2);
    }
    const auto length = std::ranges::find_if_not(rest, is_name_character) - rest.begin();
    if (length > 0) return paths.substr(at, static_cast<std::size_t>(length) + 1);
  }
  return {};
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  if (text.empty()) return std::nullopt;
  double total = 0;
  while (!text.empty()) {
    const auto number = take_number(text);
    const auto name = take_bytes(text, text.find_first_of(number_characters));
    const auto* unit = std::ranges::find(units, name, &Unit::name);
    if (!number || unit == units.end()) return std::nullopt;
    total += *number * static_cast<double>(unit->milliseconds);
  }
  constexpr double beyond_any_range = 1e15;
  return std::chrono::milliseconds(std::llround(std::min(total, beyond_any_range)));
}

std::string format_duration(std::chrono::milliseconds duration) {
  if (duration.count() == 0) return "0s";
  const auto* unit = std::ranges::find_if(
      units, [&](const Unit& each) { return duration.count() % each.milliseconds == 0; });
  return fmt::format("{}{}", duration.count() / unit->milliseconds, unit->name);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const auto number = take_number(text);
  if (text.size() > 1 && text.ends_with('B')) text.remove_suffix(1);
  const auto* unit = std::ranges::find(size_units, text, &SizeUnit::name);
  if (!number || unit == size_units.end()) return std::nullopt;
  constexpr double beyond_any_size = 1e18;
  return static_cast<std::uint64_t>(std::min(*number * unit->bytes, beyond_any_size));
}

std::string format_size(std::uint64_t bytes) {
  if (bytes == 0) return "0";
  const SizeUnit* largest = nullptr;
  for (const SizeUnit& unit : size_units) {
    if (unit.name.empty() || bytes % static_cast<std::uint64_t>(unit.bytes) != 0) continue;
    if (largest == nullptr || unit.bytes > largest->bytes) largest = &unit;
  }
  // Dividing by a power of two loses nothing.
  if (largest == nullptr) return fmt::format("{}Ki", static_cast<double>(bytes) / 0x1p10);
  return fmt::format("{}{}", bytes / static_cast<std::uint64_t>(largest->bytes), largest->name);
}

Result<> check_line(std::string_view text) {
  if (std::ranges::any_of(text, is_control)) return fail("must not hold control characters");
  return {};
}

Result<> check_word(std::string_view text) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (!text.empty() && std::ranges::all_of(text, fits)) return {};
  return fail("must be made of letters, digits, '-', '_' and '.'");
}

Result<> check_label(std::string_view text) {
  if (text.empty() || trim(text) != text) return fail("must not be empty or padded with spaces");
  if (contains(text, ",")) return fail(R"(must not hold a comma; write ["one", "other"])");
  return check_line(text);
}

Result<> check_absolute_path(std::string_view text) {
  TRY(check_line(text));
  TRY(check_no_shell_syntax(text));
  if (!text.starts_with('/')) return fail("must be an absolute path");
  return {};
}

Result<> check_folder_in_home(std::string_view text) {
  TRY(check_line(text));
  const auto names = split(without_last_slashes(text), '/');
  const auto is_plain = [](const std::string& name) {
    return !name.empty() && name != "." && name != ".." &&
           name.find_first_of("$*?[") == std::string::npos;
  };
  if (names.size() < 2 || names[0] != "~" || !std::ranges::all_of(names, is_plain)) {
    return fail(R"(must name a folder in the job's home in full, such as "~/.cache/flashinfer"; a )"
                "[[volume]] keeps a folder elsewhere");
  }
  const std::string folder = join(names, "/") + "/";
  for (const std::string_view login :
       {"~/.aws/", "~/.cache/huggingface/token/", "~/.cargo/credentials.toml/", "~/.conda/pkgs/",
        "~/.config/gcloud/", "~/.config/gh/", "~/.docker/", "~/.gnupg/", "~/.kube/",
        "~/.npm/_cacache/", "~/.ssh/", "~/.azure/", "~/.gradle/gradle.properties/",
        "~/.huggingface/", "~/.kaggle/", "~/.local/share/keyrings/",
        "~/.local/share/uv/credentials/", "~/.m2/settings.xml/", "~/.modelscope/credentials/"}) {
    if (!login.starts_with(folder) && !folder.starts_with(login)) continue;
    return fail(
        "would keep the logins in {} for other jobs; name only the folder of one tool's cache",
        without_last_slashes(login));
  }
  if (names[1] != "work") return {};
  return fail("must not lie in ~/work, which every job gets empty; actions/cache keeps such files");
}

Result<> check_search_path(std::string_view text) {
  TRY(check_line(text));
  const auto part = contains(text, "{{path}}") ? "{{path}}" : find_shell_syntax(text);
  if (part.empty()) return {};
  return fail(
      "holds '{}', which is not expanded here; write every folder in full, or add to the PATH with "
      "{} in [pool_defaults]",
      part, R"(path = "/opt/bin:{{path}}")");
}

Result<> check_url(std::string_view text) {
  for (const std::string_view scheme : {"https://", "http://"}) {
    const bool has_host = text.size() > scheme.size() && text[scheme.size()] != '/';
    if (text.starts_with(scheme) && has_host && !contains(text, " ")) return check_line(text);
  }
  return fail("must be a URL that starts with https:// or http://");
}

Result<> check_proxy(std::string_view text) {
  if (text.starts_with("http://") && check_url(text)) return {};
  return fail(R"(must be of the form "http://HOST:PORT", also for https traffic)");
}

Result<> check_proxy_exemption(std::string_view text) {
  if (contains(text, "://") || contains(text, " ")) {
    return fail(
        R"(must be a domain, an address or a range, such as "example.com" or "10.0.0.0/8")");
  }
  return check_label(text);
}

Result<> check_size(std::string_view text) {
  if (parse_size(text)) return {};
  return fail(R"(must be a size such as "500M", "20G" or "1.5Ti")");
}

Result<> check_namespace(std::string_view text) {
  for (const std::string_view name : {"cgroup", "ipc", "network", "pid", "user", "uts"}) {
    if (text == name) return {};
  }
  return bad_input(R"(must be "cgroup", "ipc", "network", "pid", "user" or "uts")");
}

Result<> check_storage(std::string_view text) {
  const bool known = text.starts_with("redis://") || text.starts_with("http://");
  if (known && !contains(text, " ")) return check_line(text);
  return fail("must be one redis:// or http:// address, as ccache's remote_storage takes it");
}

Result<> check_version(std::string_view text) {
  if (is_version(text)) return {};
  return fail(R"(must be three numbers, such as "2.337.0")");
}

Result<> check_variable(std::string_view name, std::string_view text) {
  if (name.empty() || contains(name, "=") || !check_line(name)) {
    return fail("is not a valid name for a variable");
  }
  if (text.find('\0') != std::string_view::npos) return fail("must not hold a NUL character");
  // As in "/opt/lib:$LD_LIBRARY_PATH". Any other '$' may be meant for the program that reads it.
  for (auto rest = text; contains(rest, "$"); rest.remove_prefix(1)) {
    rest.remove_prefix(rest.find('$'));
    const auto part = find_shell_syntax(rest);
    const bool is_itself = part == fmt::format("${}", name) || part == fmt::format("${{{}}}", name);
    if (is_itself || (name == "PATH" && !part.empty())) {
      return fail("holds '{}', which only a shell expands; write the value in full", part);
    }
  }
  return {};
}

}  // namespace gpu_runner
