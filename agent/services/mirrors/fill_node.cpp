// fill_node() of fill.hpp.
#include <fcntl.h>
#include <sys/utsname.h>

#include <algorithm>

#include "agent/common/mirrors/entry.hpp"
#include "agent/services/mirrors/unpack.hpp"
#include "protocol/http/blocking.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t largest_checksum_list = mib;
constexpr std::size_t largest_archive = 512 * mib;
constexpr const char* program_path = "bin/node";

bool is_version(std::string_view text) {
  const auto parts = split(text, '.');
  return parts.size() == 3 && std::ranges::all_of(parts, [](const std::string& part) {
           return !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
         });
}

// As the Node project spells it.
std::string architecture() {
  utsname system{};
  ::uname(&system);
  const std::string machine = system.machine;
  if (machine == "x86_64") return "x64";
  return machine == "aarch64" ? "arm64" : machine;
}

Result<> download_within(std::size_t limit, const std::string& url, std::string_view ca_pem,
                         const BodySink& sink) {
  std::size_t size = 0;
  return download(url, ca_pem, [&](std::string_view piece) -> Result<> {
    size += piece.size();
    if (size > limit) return fail("the file is over {} MiB", limit / mib);
    return sink(piece);
  });
}

Result<std::string> published_checksum(const std::string& release, const std::string& name,
                                       std::string_view ca_pem) {
  std::string list;
  TRY(download_within(largest_checksum_list, release + "SHASUMS256.txt", ca_pem,
                      [&](std::string_view piece) -> Result<> {
                        list += piece;
                        return {};
                      }));
  for (const auto& line : split(list, '\n')) {
    const auto words = split(trim(line), ' ');
    if (words.size() >= 2 && words.back() == name) return to_lower(words.front());
  }
  return fail("SHASUMS256.txt does not list {}", name);
}

// Returns the checksum of what arrived.
Result<std::string> download_to(const fs::path& path, const std::string& url,
                                std::string_view ca_pem) {
  TRY_ASSIGN(const Fd file, open_file(path, O_WRONLY | O_CREAT));
  Sha256 hash;
  TRY(download_within(largest_archive, url, ca_pem, [&](std::string_view piece) {
    hash.update(piece);
    return write_all(file.get(), piece);
  }));
  return to_hex(hash.finish());
}

Result<> store_release(const FillTask& task, const std::string& version, std::string_view flavour) {
  const std::string& mirror = task.request.url;
  const std::string release =
      fmt::format("{}/{}/", mirror.substr(0, mirror.find_last_not_of('/') + 1), version);
  const std::string name =
      fmt::format("node-{}-linux-{}{}.tar.gz", version, architecture(), flavour);
  if (task.progress) task.progress("Downloading " + name);
  TRY_ASSIGN(const std::string expected, published_checksum(release, name, task.ca_pem));
  TRY_ASSIGN(const TempFolder scratch, make_scratch_folder(task.entry));
  const fs::path archive = scratch.path() / name;
  TRY_ASSIGN(const std::string actual, download_to(archive, release + name, task.ca_pem));
  if (actual != expected) {
    return fail("{} has the checksum {}, but SHASUMS256.txt says {}", name, actual, expected);
  }
  const fs::path files = scratch.path() / "files";
  TRY(make_folders(files));
  TRY_ASSIGN(const Fd input, open_file(archive, O_RDONLY));
  TRY(unpack_archive(input.get(), files, {.only = program_path}));
  if (!path_exists(files / program_path)) return fail("{} holds no {}", name, program_path);
  return publish_folder(files, task.entry / (version + std::string(flavour)));
}

}  // namespace

Result<Value> fill_node(const FillTask& task) {
  const std::string& ref = task.request.ref;
  const std::string_view flavour = ref.ends_with("-musl") ? "-musl" : "";
  const std::string number = ref.substr(0, ref.size() - flavour.size());
  if (!is_version(number)) return fail("'{}' is not a version of Node.js, such as 20.20.2", ref);
  const std::string folder = 'v' + ref;
  const auto stored =
      is_folder(task.entry / folder) ? Result<>() : store_release(task, 'v' + number, flavour);
  if (!stored) {
    return fail("cannot get Node.js {}: {}; install it, or set actions.{} to another server", ref,
                stored.error().message, flavour.empty() ? "node_mirror" : "node_musl_mirror");
  }
  return Object{{"program", folder + '/' + program_path}};
}

}  // namespace gpu_runner
