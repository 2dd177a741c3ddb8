#include "agent/ccache/shims.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "support/folder_access.hpp"
#include "support/regular_file.hpp"
#include "support/text.hpp"

namespace gpu_runner {

extern const std::string_view ccache_launch_script;

namespace {

constexpr std::array<std::string_view, 4> other_launchers{"sccache", "distcc", "icecc",
                                                          "buildcache"};

bool is_other_launcher(const fs::path& program) {
  return std::ranges::count(other_launchers, program.filename().native()) > 0;
}

bool is_ccache(const fs::path& program) {
  return program.filename() == "ccache";
}

bool mentions_other_launcher(std::string_view text) {
  return std::ranges::any_of(other_launchers,
                             [&](std::string_view name) { return contains(text, name); });
}

bool names_compiler(std::string_view name, std::string_view compiler) {
  const auto last_dash = name.rfind('-');
  if (last_dash != std::string_view::npos &&
      name.find_first_not_of("0123456789.", last_dash + 1) == std::string_view::npos) {
    name = name.substr(0, last_dash);
  }
  if (!name.ends_with(compiler)) return false;
  const std::string_view target = name.substr(0, name.size() - compiler.size());
  return target.empty() || (target.ends_with('-') && contains(target, "-linux-"));
}

bool is_wanted(std::string_view name, const std::vector<std::string>& compilers) {
  const auto is_named = [&](const std::string& each) { return names_compiler(name, each); };
  return name == "ccache" || std::ranges::count(other_launchers, name) > 0 ||
         std::ranges::any_of(compilers, is_named);
}

// Most names of compilers are links to a few files, and each job's start looks at all of them.
using FileId = std::pair<dev_t, ino_t>;

// All zero for what is not here, as a container's programs may be.
FileId id_of(const fs::path& program) {
  struct stat status{};
  return ::stat(program.c_str(), &status) == 0 ? FileId(status.st_dev, status.st_ino) : FileId();
}

bool leads_to_launcher(const fs::path& compiler) {
  std::error_code ignored;
  const fs::path real = fs::canonical(compiler, ignored);
  if (is_ccache(real) || is_other_launcher(real)) return true;
  constexpr std::size_t longest_wrapper = 16 * kib;
  if (fs::file_size(real, ignored) > longest_wrapper) return false;
  const std::string text = read_regular_file(real, longest_wrapper).value_or("");
  return text.starts_with("#!") && (contains(text, "ccache") || mentions_other_launcher(text));
}

std::string shell_word(const std::string& text) {
  return "'" + replace_all(text, "'", R"('\'')") + "'";
}

// Gives a shim the size and time of its compiler, by which ccache tells compilers apart. The shell
// never reads the padding, which takes no room.
void disguise(const fs::path& shim, const fs::path& compiler) {
  struct stat real{};
  std::error_code ignored;
  if (::stat(compiler.c_str(), &real) != 0) return;
  const auto size = static_cast<std::uintmax_t>(real.st_size);
  fs::resize_file(shim, std::max(size, fs::file_size(shim, ignored)), ignored);
  const std::array<timespec, 2> times{real.st_atim, real.st_mtim};
  ::utimensat(AT_FDCWD, shim.c_str(), times.data(), 0);
}

}  // namespace

std::vector<fs::path> choose_programs(const std::vector<fs::path>& all,
                                      const std::vector<std::string>& compilers) {
  std::vector<fs::path> chosen;
  std::set<std::string> names;
  for (const auto& program : all) {
    const std::string name = program.filename();
    if (is_wanted(name, compilers) && names.insert(name).second) chosen.push_back(program);
  }
  return chosen;
}

Toolchain find_local_toolchain(const std::string& search_path,
                               const std::vector<std::string>& compilers) {
  std::vector<fs::path> candidates;
  std::set<fs::path> seen;
  for (const auto& folder : split(search_path, ':')) {
    // /bin is usually /usr/bin again.
    std::error_code ignored;
    if (!seen.insert(fs::canonical(folder, ignored)).second) continue;
    FolderReader reader(AT_FDCWD, folder.c_str());
    while (const char* name = reader.next()) {
      if (is_wanted(name, compilers)) candidates.push_back(fs::path(folder) / name);
    }
  }
  Toolchain toolchain{search_path, choose_programs(candidates, compilers)};
  std::map<FileId, bool> is_launcher;
  std::erase_if(toolchain.programs, [&](const fs::path& program) {
    if (::access(program.c_str(), X_OK) != 0) return true;
    if (is_ccache(program) || is_other_launcher(program)) return false;
    const auto [known, is_new] = is_launcher.try_emplace(id_of(program));
    if (is_new) known->second = leads_to_launcher(program);
    return known->second;
  });
  return toolchain;
}

Result<Environment> install_shims(const Toolchain& toolchain, const fs::path& folder) {
  if (std::ranges::none_of(toolchain.programs, is_ccache)) return Environment();
  const fs::path shims = folder / "bin";
  const fs::path body = folder / "launch.sh";
  const auto write_shim = [&](const fs::path& shim, std::string_view role) {
    const auto text =
        fmt::format("#!/bin/sh\nrole={}\nshims={}\nsearch={}\n. {}\nexit\n", role,
                    shell_word(shims), shell_word(toolchain.search_path), shell_word(body));
    return write_file(shim, text, 0755);
  };
  TRY(make_folders(shims));
  TRY(write_file(body, ccache_launch_script));
  std::map<std::pair<FileId, bool>, fs::path> written;
  for (const auto& program : toolchain.programs) {
    if (is_other_launcher(program)) continue;
    const fs::path shim = shims / program.filename();
    const auto [twin, is_new] = written.try_emplace({id_of(program), is_ccache(program)}, shim);
    if (!is_new && ::link(twin->second.c_str(), shim.c_str()) == 0) continue;
    TRY(write_shim(shim, is_ccache(program) ? "ccache" : "compiler"));
    disguise(shim, program);
  }
  Environment environment{{"PATH", fmt::format("{}:{}", shims.string(), toolchain.search_path)}};
  // A project that looks for that other launcher itself must find the place free.
  if (std::ranges::any_of(toolchain.programs, is_other_launcher)) return environment;

  // Under this name ccache itself and CMake projects know it for what it is.
  const fs::path launcher = folder / "ccache";
  TRY(write_shim(launcher, "launcher"));
  for (const auto* language : {"C", "CXX", "CUDA", "HIP"}) {
    environment.emplace(fmt::format("CMAKE_{}_COMPILER_LAUNCHER", language), launcher.string());
  }
  return environment;
}

void yield_to_other_launchers(Environment& environment, const fs::path& shims) {
  const auto names_one = [](const auto& variable) {
    const auto& [name, value] = variable;
    const bool names_program =
        name == "CC" || name == "CXX" || name == "PATH" || name.ends_with("_LAUNCHER");
    return name.starts_with("SCCACHE_") || (names_program && mentions_other_launcher(value));
  };
  if (std::ranges::none_of(environment, names_one)) return;
  std::erase_if(environment, [&](const auto& variable) {
    return variable.first.ends_with("_COMPILER_LAUNCHER") && is_within(variable.second, shims);
  });
}

}  // namespace gpu_runner
