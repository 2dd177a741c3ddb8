#include "agent/services/kept/rules.hpp"

#include <fnmatch.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "agent/services/kept/packages.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::kept {
namespace {

Files one_file(const Written& /*home*/, const std::string& path) {
  return {{path, path}};
}

// The files in the folder of `first` that match, after that one.
Files with_neighbours(const Written& home, const std::string& first, const char* pattern) {
  Files files{{first, first}};
  const fs::path folder = fs::path(first).parent_path();
  for (const fs::path path : home.files_at(folder)) {
    const bool matches = ::fnmatch(pattern, path.filename().c_str(), FNM_EXTMATCH) == 0;
    if (matches && path != first && path.parent_path() == folder) files.push_back({path, path});
  }
  return files;
}

// The hub has larger files by their SHA-256.
std::string id_in_git(const Written& home, const std::string& path) {
  const auto content = read_all(home.open(path).get(), 64 * mib);
  if (!content) return {};
  const std::string object = fmt::format("blob {}{}{}", content->size(), '\0', *content);
  std::array<unsigned char, 20> id{};
  EVP_Digest(object.data(), object.size(), id.data(), nullptr, EVP_sha1(), nullptr);
  return to_hex(std::string(id.begin(), id.end()));
}

// What came through Xet is a link into a store for all models, which has other names for it.
Files hub_blob(const Written& home, const std::string& key) {
  constexpr std::size_t git_id_digits = 40;
  const fs::path path = key;
  const std::string link = home.link(key);
  const std::string from =
      link.empty() ? key : (path.parent_path() / link).lexically_normal().string();
  const std::string name = path.filename();
  const std::string hash = name.size() == git_id_digits ? id_in_git(home, from) : home.sha256(from);
  return hash == name ? Files{{key, from}} : Files();
}

// torch knows a checkpoint by its file name alone, which by custom ends with its hash's start.
Files torch_checkpoint(const Written& home, const std::string& path) {
  constexpr std::size_t fewest_digits = 8;
  const std::size_t start = path.rfind('-') + 1;
  const std::string digits = path.substr(start, path.find('.', start) - start);
  const bool is_named = digits.size() >= fewest_digits && home.sha256(path).starts_with(digits);
  return is_named ? one_file(home, path) : Files();
}

// Triton writes the group's file last. Launchers and autotuning results have none.
Files triton_kernel(const Written& home, const std::string& group) {
  return with_neighbours(home, group, "!(lock|*.tmp.*|*.so)");
}

// A project's kernel may include headers that the key does not cover. CuPy's own have its name.
Files cupy_kernel(const Written& home, const std::string& path) {
  using namespace std::string_view_literals;
  const std::string code = read_all(home.open(path).get(), 64 * mib).value_or("");
  const bool is_own = contains(code, "\0cupy_"sv) || contains(code, "\0cupyx_"sv);
  return is_own ? one_file(home, path) : Files();
}

Files miopen_database(const Written& home, const std::string& path) {
  const auto is_pending = [&](const char* suffix) {
    const auto status = home.status(path + suffix);
    return status && status->st_size > 0;
  };
  return is_pending("-journal") || is_pending("-wal") ? Files() : one_file(home, path);
}

// Bazel would fail on a wrong file, instead of fetching it again.
Files bazel_download(const Written& home, const std::string& path) {
  if (home.sha256(path) != fs::path(path).parent_path().filename()) return {};
  return with_neighbours(home, path, "id-*");
}

}  // namespace

std::span<const Rule> tool_rules() {
  using enum Entry::Kind;
  using enum Ending;
  // clang-format off
  static constexpr auto rules = std::to_array<Rule>({
      {"pip", ".cache/pip/http-v2/?/?/?/?/?/*.body", replaced, failed, pip_download,
       sound_pip_downloads},
      {"pip", ".cache/pip/http/?/?/?/?/?/+([0-9a-f])", replaced, succeeded, old_pip_download},
      {"uv", ".cache/uv/wheels-v*/pypi/*/*.http", replaced, failed, uv_wheel},
      {"uv", ".cache/uv/wheels-v*/index/*/*/*.http", replaced, failed, uv_wheel},
      {"conda", ".conda/pkgs/*.@(conda|tar.bz2)", replaced, failed, conda_package},
      {"conda", "conda_pkgs_dir/*.@(conda|tar.bz2)", replaced, failed, conda_package},
      {"conda", "@(micromamba|.mamba)/pkgs/*.@(conda|tar.bz2)", replaced, failed, mamba_package},
      // A newer mamba has a folder for each name in the channel's URL.
      {"conda", "*/pkgs/http?(s)/*/*/*/*.@(conda|tar.bz2)", replaced, failed, mamba_package},
      {"conda", "*/pkgs/http?(s)/*/*/*/*/*.@(conda|tar.bz2)", replaced, failed, mamba_package},
      {"conda", ".local/share/mamba/pkgs/http?(s)/*/*/*/*.@(conda|tar.bz2)",
       replaced, failed, mamba_package},
      // npm checks the hash itself, and mends a wrong file.
      {"npm", ".npm/_cacache/content-v2/sha*/*/*/+([0-9a-f])", replaced, failed, npm_package},
      {"cargo", ".cargo/registry/cache/*/*.crate", replaced, failed, cargo_crate},
      {"huggingface", ".cache/huggingface/hub/*--*/blobs/+([0-9a-f])",
       by_content, failed, hub_blob},
      {"torch", ".cache/torch/hub/checkpoints/*-+([0-9a-f]).!(*.partial)",
       by_content, failed, torch_checkpoint},
      {"triton", ".triton/cache/*/__grp__*.json", replaced, failed, triton_kernel},
      {"cuda", ".nv/ComputeCache/index", replaced, succeeded, one_file},
      {"cuda", ".nv/ComputeCache/?/?/*", replaced, succeeded, one_file},
      {"cupy", ".cupy/kernel_cache/*.@(cubin|hsaco)", replaced, failed, cupy_kernel},
      {"miopen", ".cache/miopen/*/*.ukdb", replaced, succeeded, miopen_database},
      // A later job may add a further name for the same file.
      {"bazel", ".cache/bazel/_bazel_*/cache/repos/v1/content_addressable/sha256/*/file",
       growing, failed, bazel_download},
  });
  // clang-format on
  return rules;
}

}  // namespace gpu_runner::kept
