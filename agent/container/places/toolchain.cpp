#include "agent/container/places/toolchain.hpp"

#include <algorithm>

#include "agent/container/api/exec.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

// Prints the programs whose names hold one of the arguments.
constexpr const char* listing = R"sh(
IFS=:
for folder in $PATH; do for part; do for file in "$folder"/*"$part"*; do
  [ -f "$file" ] && [ -x "$file" ] && echo "$file"
done; done; done
)sh";

// Prints those of the arguments that are a link or a script that leads to a launcher.
constexpr const char* sifting = R"sh(
launchers='ccache|distcc|icecc|buildcache'
for file; do
  case ${file##*/} in ccache | sccache | distcc | icecc | buildcache) continue ;; esac
  real=$(readlink -f "$file")
  if echo "${real##*/}" | grep -qE "$launchers" ||
    { [ "$(head -c 2 "$file")" = '#!' ] && grep -qE "$launchers" "$file"; }; then
    echo "$file"
  fi
done 2>/dev/null
)sh";

}  // namespace

Result<Toolchain> find_toolchain(const Client& client, const std::string& container,
                                 const std::string& search_path,
                                 const std::vector<std::string>& compilers) {
  const auto ask = [&](const char* script, const auto& words) -> Result<std::vector<fs::path>> {
    std::vector<std::string> arguments{"sh", "-c", script, "sh"};
    arguments.insert(arguments.end(), words.begin(), words.end());
    TRY_ASSIGN(const ProgramOutput output, ask_container(client, container, std::move(arguments)));
    const auto lines = split(trim(output.out), '\n');
    return std::vector<fs::path>(lines.begin(), lines.end());
  };
  std::vector<std::string> parts = compilers;
  parts.insert(parts.end(), {"cc", "cache"});
  TRY_ASSIGN(const auto candidates, ask(listing, parts));
  Toolchain toolchain{search_path, choose_programs(candidates, compilers)};
  TRY_ASSIGN(const auto wrapped, ask(sifting, toolchain.programs));
  std::erase_if(toolchain.programs,
                [&](const fs::path& program) { return std::ranges::count(wrapped, program) > 0; });
  return toolchain;
}

}  // namespace gpu_runner::container
