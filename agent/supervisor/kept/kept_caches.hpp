// Root's part in the caches that are kept between jobs: it lays a job's home over their layers,
// hears which files the job opens, and has the store's user take what the job has added.
#pragma once

#include <chrono>
#include <unordered_map>

#include "agent/common/kept/stack.hpp"
#include "agent/common/system/mounts.hpp"
#include "agent/contract/entry_points.hpp"
#include "agent/supervisor/kept/changes.hpp"

namespace gpu_runner::kept {

class KeptCaches {
 public:
  using Clock = std::chrono::steady_clock;

  using VolumeFolder = fs::path (*)(const HostSpec&, const VolumeSettings&);

  KeptCaches(HostSpec& spec, VolumeFolder volume_folder)
      : spec_(spec), volume_folder_(volume_folder) {
    hold_layers();
  }

  // Holds the layers that the job starts from, and sets KeptSpec::has_layers. JobPaths needs that.
  // Call it again if the spec gets its stacks only later.
  void hold_layers();

  // These three are for the job's mount namespace, before anything is hidden. `owner_mapping` shows
  // the store's user as the job's. A failure becomes KeptSpec::problem.
  void mount_homes(const JobPaths& paths, const Fd& owner_mapping) const;
  // Attaches what earlier jobs of the pull request have added to a volume below `folder`. Gives the
  // lower layers for an overlay there, each followed by a colon.
  [[nodiscard]] std::string attach_additions(const std::string& volume, const fs::path& folder,
                                             const Fd& owner_mapping) const;
  void watch(const DetachedMount& overlay) const;

  // An overlay allows no id-mapped mount, so a container's other user gets a second one over the
  // same folders. `swap` shows the job's user as that one, and leaves root as it is.
  [[nodiscard]] Result<DetachedMount> mount_again(const fs::path& home, const User& shown,
                                                  const Fd& swap) const;

  // What watch() needs.
  [[nodiscard]] int reports() const { return reports_.get(); }
  // The kernel joins equal reports while nobody reads them, so reading pauses until this.
  [[nodiscard]] Clock::time_point next_read() const { return next_read_; }
  void read_reports();

  // For after the job's last process. Leaves a report for the node.
  void keep(const EntryPoints& entry, const JobPaths& paths, const User& user, Ending ending);

 private:
  struct HeldStack {
    fs::path folder;
    std::vector<HeldLayer> layers;
    // The keys of its additions to entries that have gone. The job then gets none of its layers.
    std::set<std::string> halves;
  };

  // The home, or a volume. The job adds to the first stack.
  struct Place {
    std::string volume;
    // The volume's own files.
    fs::path folder;
    std::vector<HeldStack> stacks;
    // The job starts without their layers.
    bool is_hidden = false;

    [[nodiscard]] bool shows_layers() const;
    // The tops of the layers from this stack on, and the volume.
    [[nodiscard]] Below open_from(std::size_t first_stack) const;
  };

  void hold(Place place, const std::vector<std::string>& names);
  [[nodiscard]] Result<std::string> attach(const Place& place, const fs::path& folder,
                                           const Fd& owner_mapping) const;
  [[nodiscard]] Result<> mount_home(const fs::path& home, const std::string& name,
                                    const Fd& owner_mapping) const;
  [[nodiscard]] std::vector<Fd> open_written(const Place& place, const JobPaths& paths) const;
  [[nodiscard]] KeepTask::Place hand_over(const Place& place, const JobPaths& paths) const;

  HostSpec& spec_;
  VolumeFolder volume_folder_;
  std::vector<Place> places_;
  Fd reports_;
  Clock::time_point next_read_;
  // Sizes by inode.
  std::unordered_map<std::uint64_t, std::int64_t> opened_;
};

// The name of a pull request's writable layer over a volume, for Layer::over().
[[nodiscard]] inline std::string layer_name(const std::string& volume) {
  return "volume-" + volume;
}

}  // namespace gpu_runner::kept
