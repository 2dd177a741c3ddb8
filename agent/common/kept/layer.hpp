// One layer of a kept cache: a folder with whole entries, whose files never change.
//
//   files/    the entries, at their paths below the job's home or volume
//   entries   which files belong together
//   uses      when each file was last opened, by its inode
#pragma once

#include <ctime>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/common/system/user.hpp"
#include "support/disk_room.hpp"

namespace gpu_runner::kept {

// Files that are kept and evicted as one.
struct Entry {
  // What a newer entry with the same key means.
  enum class Kind : char {
    by_content = 'c',  // the same, as the key is a hash that the node has checked
    replaced = 'r',
    growing = 'g',  // more files, or newer ones
  };

  // For people: "pip".
  std::string cache;
  std::string key;
  Kind kind = Kind::replaced;
  std::vector<std::string> paths;
  std::int64_t bytes = 0;
  std::time_t last_use = 0;

  [[nodiscard]] DiskAmount size() const { return {bytes, std::ssize(paths)}; }
};

// One cache's entries, which follow each other in a layer.
struct CachePart {
  std::string cache;
  std::int64_t entries = 0;
  DiskAmount size;
};

struct Layer {
  // Its folder in the stack.
  std::string name;
  // The boot in which it was written, until it is known to be on the disk.
  std::string unsynced_in;
  std::vector<CachePart> parts;

  [[nodiscard]] DiskAmount size() const;
};

// Where one of an entry's files comes from.
struct FileSource {
  std::string path;
  // Below the folder that the entry is taken from. A link is copied, never followed.
  std::string from;
  // If it is set, the file is a new link with this text.
  std::string link;
};

// Opens the folders of paths below a top one, and follows no link. Paths that share their folder
// cost one call.
class FolderCursor {
 public:
  explicit FolderCursor(int top) : top_(top) {}

  struct Place {
    // -1 with errno set if it cannot be opened. Valid until the next call.
    int folder = -1;
    const char* name = nullptr;
  };

  // With `owner`, missing folders are made.
  [[nodiscard]] Place find(const std::string& path, const User* owner = nullptr);

 private:
  int top_;
  std::string path_;
  Fd folder_;
};

// A record of `uses`, which is sorted by inode.
struct FileUse {
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
  std::int64_t last_use = 0;
  // Its position in `entries`.
  std::uint64_t entry = 0;
};

// Fills a layer's empty folder. Files are linked into it, and copied only from another file system.
class LayerWriter {
 public:
  [[nodiscard]] static Result<LayerWriter> start(const fs::path& folder, User owner);

  // Adds all of the files or none. Entries of one cache must follow each other. Of `entry`, it
  // fills in the paths and bytes.
  [[nodiscard]] Result<> add(Entry entry, std::span<const FileSource> files, FolderCursor& source);

  [[nodiscard]] const Layer& layer() const { return layer_; }
  [[nodiscard]] Result<> finish();

 private:
  LayerWriter(const fs::path& folder, User owner, Fd files);

  void list(const Entry& entry);

  fs::path folder_;
  User owner_;
  Fd files_;
  FolderCursor cursor_;
  Layer layer_;
  std::string entries_;
  std::vector<FileUse> uses_;
  std::uint64_t count_ = 0;
};

[[nodiscard]] Result<std::vector<Entry>> read_entries(const fs::path& folder);

// An overlay shows a file under its inode in the layer, at whichever path a container has it.
struct OpenedFile {
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
};

// Notes the present as the last use of those files that the layer has. Gives how many entries of
// each of its parts they belong to.
[[nodiscard]] std::vector<std::int64_t> note_uses(const fs::path& folder, const Layer& layer,
                                                  std::span<const OpenedFile> files);

}  // namespace gpu_runner::kept
