// The parts are a container's `options`, which also serve as a step's `shell`, and the one file
// that they can name.
#include <algorithm>

#include "agent/worker/container/options/options.hpp"
#include "agent/worker/job/shell.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

// The inverse of split_arguments().
std::string quote(std::string_view word) {
  std::string quoted = "\"";
  std::size_t backslashes = 0;
  for (const char letter : word) {
    if (letter == '"') quoted.append(backslashes + 1, '\\');
    backslashes = letter == '\\' ? backslashes + 1 : 0;
    quoted += letter;
  }
  return quoted.append(backslashes, '\\') + "\"";
}

void check_words(std::string_view text) {
  const std::vector<std::string> words = split_arguments(text);
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), quote);
  require(split_arguments(join(quoted, " ")) == words, "quoted words stay as they are");
}

void check_shell(std::string_view text) {
  const auto shell = parse_shell(text, DefaultShell::bash);
  if (!shell) return;
  const auto plain = shell_arguments(*shell, "/script");
  const auto awkward = shell_arguments(*shell, "/a \"b\\ {0}");
  require(plain.has_value() == awkward.has_value(), "any path will do");
  require(!plain || plain->size() == awkward->size(), "the path is never split");
}

// Such a file could be one of this machine's.
bool may_name_other_file(std::string_view text) {
  const std::string bare = replace_all(text, "\"", "");
  return contains(bare, "/") && (contains(bare, "env-file") || contains(bare, "seccomp"));
}

void run(std::string_view input) {
  static const TempFolder folder = must(TempFolder::make());
  const auto parts = parts_of(input, 2);
  check_words(parts[0]);
  check_shell(parts[0]);
  if (may_name_other_file(parts[0])) return;
  must(write_file(folder.path() / "file", parts[1]));
  container::Request request;
  if (!container::read_options(parts[0], {{{"HOME", "/home"}}, folder.path()}, request)) return;
  must(parse_json(to_json(request.body()), KeyCase::exact));
}

const Target target("container_options", run);

}  // namespace
}  // namespace gpu_runner::fuzz
