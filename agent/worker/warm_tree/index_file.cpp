#include "agent/worker/warm_tree/index_file.hpp"

#include <algorithm>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/git/library.hpp"

namespace gpu_runner::warm {
namespace {

using git::put_numbers;

constexpr std::int64_t nanoseconds_in_second = 1'000'000'000;
constexpr std::size_t count_offset = 8;
constexpr std::size_t longest_counted_path = 0xfff;

void put_file(std::string& bytes, const Entry& entry, const std::string& folder,
              const Owner& owner) {
  const std::size_t start = bytes.size();
  const Stamp stamp = entry.is_folder() ? Stamp() : entry.stamp;
  put_numbers(bytes, stamp.changed / nanoseconds_in_second, stamp.changed % nanoseconds_in_second,
              stamp.modified / nanoseconds_in_second, stamp.modified % nanoseconds_in_second,
              stamp.device, stamp.inode, entry.mode, owner.uid, owner.gid, stamp.size);
  bytes += git::raw_bytes(entry.id);
  const std::size_t length = std::min(folder.size() + entry.name.size(), longest_counted_path);
  bytes += static_cast<char>(length >> 8);
  bytes += static_cast<char>(length & 0xff);
  bytes.append(folder).append(entry.name);
  bytes.append(8 - ((bytes.size() - start) % 8), '\0');
}

// Gives the number of files.
std::size_t put_folder(std::string& files, std::string& trees, const Entry& folder,
                       const std::string& path, const Owner& owner) {
  std::size_t count = 0;
  std::size_t subfolders = 0;
  std::string below;
  for (const Entry& entry : folder.children) {
    if (entry.mode == GIT_FILEMODE_TREE) {
      count += put_folder(files, below, entry, path + entry.name + '/', owner);
      ++subfolders;
    } else {
      put_file(files, entry, path, owner);
      ++count;
    }
  }
  trees += fmt::format("{}{}{} {}\n", folder.name, '\0', count, subfolders);
  trees += git::raw_bytes(folder.id);
  trees += below;
  return count;
}

}  // namespace

std::string encode_index(const Manifest& manifest) {
  // The number of files is filled in once it is known.
  std::string bytes = "DIRC";
  bytes.reserve(large_encoding);
  put_numbers(bytes, 2, 0);
  std::string trees;
  std::string count;
  put_numbers(count, put_folder(bytes, trees, manifest.top, "", manifest.owner));
  bytes.replace(count_offset, count.size(), count);
  bytes.append("TREE");
  put_numbers(bytes, trees.size());
  bytes += trees;
  git::append_checksum(bytes);
  return bytes;
}

}  // namespace gpu_runner::warm
