// A warm tree in the store: making it ready, lending it to a job, and taking it back.
//
// Its folder holds `manifest` and, unless it is lent, `parcel/files`. Any manifest that was once
// true proves what it names, so a kill at any moment costs time and nothing else.
#pragma once

#include <optional>
#include <string>

#include "agent/common/mirrors/manifest.hpp"
#include "agent/contract/entry_points.hpp"

namespace gpu_runner::warm {

// Takes everything out of a warm tree that is not provably as its manifest says.

// Whom the files that stay are for, and the time that they are to have.
struct NextUse {
  Owner owner;
  timespec time{};
};

// Whether the file system of this folder is known to move a file's ctime on every write. tmpfs, for
// one, does not for a write through a mapping.
[[nodiscard]] bool records_every_write(const fs::path& folder);

// For the holder of its lock.
class WarmTree {
 public:
  explicit WarmTree(fs::path folder) : folder_(std::move(folder)) {}

  // Makes it `commit` of the mirror, with `owner` as the owner and every file as new as this call.
  // Root becomes that user before it reads the mirror, so this is for a process that then ends.
  // Gives the number of files written.
  [[nodiscard]] Result<std::size_t> prepare(const EntryPoints& code, const fs::path& mirror,
                                            const std::string& commit, const Owner& owner) const;

  // Moves it into an open folder, as NAME/files beside NAME/manifest.
  [[nodiscard]] Result<> lend(const Fd& folder, const std::string& name) const;

  // From the open folder into which a job has moved the files. No process of that job may be left.
  [[nodiscard]] Result<> take_back(const Fd& checkout) const;

  // Whose files it holds; nobody's while it holds none.
  [[nodiscard]] std::optional<uid_t> user() const;

 private:
  [[nodiscard]] Result<Fd> open_files(const Owner& owner) const;
  [[nodiscard]] Result<Manifest> sweep_for(const Fd& top, const NextUse& next) const;

  fs::path folder_;
};

}  // namespace gpu_runner::warm
