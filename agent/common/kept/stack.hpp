// The kept caches of one repository and trust level: a folder of layers, and the list of those that
// count. A job mounts the layers that were listed at its start, and adds one at its end.
//
// The list changes in one step, so nobody sees half of a layer. A layer that is no longer listed
// stays until the last job that holds it has ended.
#pragma once

#include <functional>
#include <map>

#include "agent/common/kept/layer.hpp"

namespace gpu_runner::kept {

// STATE/kept/REPOSITORY/NAME is a stack.
[[nodiscard]] inline fs::path stacks_folder(const fs::path& state_folder) {
  return state_folder / "kept";
}

// Entries that jobs have found there, and that they have added.
struct Counts {
  std::int64_t hits = 0;
  std::int64_t added = 0;
};

// A folder of another trust level's entry, or of a volume, to which an entry only adds files. That
// entry is not whole without it.
struct Base {
  std::string key;
  // In a volume, when it was made, in microseconds. Otherwise 0.
  std::int64_t birth = 0;
};

// By the folder's path.
using Bases = std::map<std::string, Base>;

struct StackList {
  // The newest first.
  std::vector<Layer> layers;
  // By cache.
  std::map<std::string, Counts> counts;
  Bases bases;
};

// The name of the cache that is this folder of the operator's.
[[nodiscard]] inline std::string cache_of_folder(const std::string& folder) {
  return "~/" + folder;
}

// Whether the cache is a folder that the operator no longer wants kept, or the stack has one.
[[nodiscard]] bool is_former_folder(const std::string& cache,
                                    const std::vector<std::string>& folders);
[[nodiscard]] bool has_former_folder(const StackList& list,
                                     const std::vector<std::string>& folders);

// It is not deleted while `lock` is open.
struct HeldLayer {
  std::string name;
  Fd lock;
};

// Any number of processes may use one.
class Stack {
 public:
  explicit Stack(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] const fs::path& folder() const { return folder_; }

  // Without the layers that a crash of the machine may have damaged. A list that is missing or
  // damaged is empty, and one of a newer format is an error.
  [[nodiscard]] Result<StackList> read() const;
  [[nodiscard]] Result<> change(const std::function<void(StackList&)>& edit) const;

  [[nodiscard]] std::vector<HeldLayer> hold_listed() const;
  // An empty folder, to be filled and then listed.
  [[nodiscard]] Result<HeldLayer> make_layer() const;
  [[nodiscard]] bool is_held() const;
  [[nodiscard]] Result<> remove_unlisted() const;

 private:
  [[nodiscard]] Result<Fd> lock() const;

  fs::path folder_;
};

}  // namespace gpu_runner::kept
