#include "agent/supervisor/kept/kept_caches.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/fanotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "agent/common/system/fork.hpp"
#include "agent/supervisor/ids/job_ids.hpp"
#include "agent/supervisor/view/layer.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::kept {
namespace {

// The options of a mount must fit into a page. The node joins layers long before there are so many.
constexpr std::size_t most_layers = 24;

// The runner itself makes a few folders in a home. Most jobs make no other, and then cost no
// process.
bool has_folders_of_job(int top, const fs::path& path) {
  FolderReader reader(top, path.empty() ? "." : path.c_str(), O_NOFOLLOW);
  while (const char* name = reader.next()) {
    const fs::path found = path / name;
    struct stat status{};
    if (::fstatat(reader.fd(), name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    if (!S_ISDIR(status.st_mode) || found == "work" || found == ".docker") continue;
    if (!is_within(conda_settings, found) || has_folders_of_job(top, found)) return true;
  }
  return false;
}

Fd open_folder(const fs::path& path) {
  return open_file(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).value_or(Fd());
}

}  // namespace

bool KeptCaches::Place::shows_layers() const {
  const auto is_filled = [](const HeldStack& stack) { return !stack.layers.empty(); };
  return !is_hidden && std::ranges::any_of(stacks, is_filled);
}

Below KeptCaches::Place::open_from(std::size_t first_stack) const {
  Below below{.volume = folder.empty() ? Fd() : open_folder(folder / ".")};
  for (const HeldStack& stack : stacks | std::views::drop(first_stack)) {
    for (const HeldLayer& layer : stack.layers) {
      below.layers.push_back(open_folder(stack.folder / layer.name / "files"));
    }
  }
  return below;
}

void KeptCaches::hold_layers() {
  HostSpec& spec = spec_;
  if (spec.kept.stacks.empty()) return;
  hold({}, spec.kept.stacks);
  spec.kept.has_layers = places_.front().shows_layers();
  for (const VolumeSettings& volume : spec.features.volumes) {
    if (!volume.writable || spec.identity.trust_level == "branch") continue;
    std::vector<std::string> names;
    for (const std::string& name : spec.kept.stacks) {
      if (name.starts_with(spec.identity.trust_level)) names.push_back(name + "@" + volume.name);
    }
    hold({volume.name, volume_folder_(spec, volume)}, names);
  }
  if (!spec.sandbox.enabled || std::ranges::none_of(places_, &Place::shows_layers)) return;
  reports_ = Fd(::fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

void KeptCaches::hold(Place place, const std::vector<std::string>& names) {
  place.is_hidden = spec_.kept.starts_cold;
  // From the bottom, since a stack's additions need those below it.
  for (const std::string& name : names | std::views::reverse) {
    const Stack stack(stacks_folder(spec_.state_folder) / spec_.identity.repository_key / name);
    HeldStack& held = *place.stacks.insert(place.stacks.begin(), {stack.folder()});
    struct stat status{};
    // The store has another user since sandbox.first_uid was changed.
    const bool is_usable = ::stat(stack.folder().c_str(), &status) == 0 &&
                           status.st_uid == store_user(spec_.sandbox).uid;
    if (!is_usable) continue;
    held.layers = stack.hold_listed();
    held.layers.resize(std::min(held.layers.size(), most_layers));
    const StackList list = stack.read().value_or(StackList());
    // The operator may have found a login there. The node evicts it after this job.
    place.is_hidden |= has_former_folder(list, spec_.kept.folders);
    if (list.bases.empty()) continue;
    const Below below = place.open_from(1);
    for (const auto& [path, base] : list.bases) {
      if (below.birth_of(path) != base.birth) held.halves.insert(base.key);
    }
    if (!held.halves.empty()) held.layers.clear();
  }
  places_.push_back(std::move(place));
}

void KeptCaches::mount_homes(const JobPaths& paths, const Fd& owner_mapping) const {
  if (!spec_.kept.has_layers) return;
  for (const JobPaths::Mapping& home : paths.homes()) {
    const auto mounted = mount_home(home.host, home.host.filename(), owner_mapping);
    if (!mounted) spec_.kept.problem = mounted.error().message;
  }
}

Result<std::string> KeptCaches::attach(const Place& place, const fs::path& folder,
                                       const Fd& owner_mapping) const {
  std::string lower;
  for (std::size_t index = 0; index < place.stacks.size(); ++index) {
    const HeldStack& stack = place.stacks[index];
    if (stack.layers.empty() || place.is_hidden) continue;
    TRY_ASSIGN(auto mount, DetachedMount::of(stack.folder, MountAccess::read_only));
    if (spec_.sandbox.enabled && !mount.map_owner(owner_mapping)) {
      return fail("the state folder's file system has no id-mapped mounts; use ext4, XFS or Btrfs");
    }
    TRY(mount.attach(folder / std::to_string(index)));
    for (const HeldLayer& layer : stack.layers) {
      lower += fmt::format("{}/{}/files:", index, layer.name);
    }
  }
  return lower;
}

Result<> KeptCaches::mount_home(const fs::path& home, const std::string& name,
                                const Fd& owner_mapping) const {
  const fs::path folder = layers_of(home.parent_path()) / name;
  TRY(make_folders(folder / "work", 0700));
  TRY_ASSIGN(std::string lower, attach(places_.front(), folder, owner_mapping));
  lower.pop_back();
  const std::string upper = home.lexically_relative(folder);
  if (spec_.sandbox.enabled) {
    const auto mounted = mount_writable_overlay(folder, {lower, upper, upper}, OverlayUse::caches);
    if (!mounted) return fail("{}; this needs Linux 5.19", mounted.error().message);
    return DetachedMount::of_one(home).map([&](const DetachedMount& mount) { watch(mount); });
  }
  // The workspace stays a plain folder, as it does in the sandbox.
  TRY(make_folders(home / "work"));
  TRY_ASSIGN(const auto work, DetachedMount::unchanged(home / "work"));
  TRY(mount_writable_overlay(folder, {lower, upper, upper}, OverlayUse::without_root));
  return work.attach(home / "work");
}

std::string KeptCaches::attach_additions(const std::string& volume, const fs::path& folder,
                                         const Fd& owner_mapping) const {
  const auto place = std::ranges::find(places_, volume, &Place::volume);
  if (place == places_.end()) return "";
  const auto lower = attach(*place, folder, owner_mapping);
  if (!lower) spec_.kept.problem = lower.error().message;
  return lower.value_or("");
}

// On the file system, so that it covers the mounts that containers make of it.
void KeptCaches::watch(const DetachedMount& overlay) const {
  ::fanotify_mark(reports_.get(), FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FAN_OPEN, overlay.root(),
                  ".");
}

Result<DetachedMount> KeptCaches::mount_again(const fs::path& home, const User& shown,
                                              const Fd& swap) const {
  const Fd owner_mapping = make_owner_mapping(store_user(spec_.sandbox), shown);
  std::optional<DetachedMount> overlay;
  TRY(on_a_thread([&]() -> Result<> {
    if (::unshare(CLONE_NEWNS) != 0) return fail_errno("cannot make a mount namespace");
    TRY(stop_propagation());
    TRY_ASSIGN(auto tree, DetachedMount::of_one(home.parent_path()));
    if (!tree.map_owner(swap)) return fail("the file system cannot map owners");
    TRY(tree.attach(home.parent_path()));
    const auto name = fmt::format("{}-{}.{}", home.filename().string(), shown.uid, shown.gid);
    TRY(mount_home(home, name, owner_mapping));
    TRY_ASSIGN(overlay, DetachedMount::of(home, MountAccess::writable));
    return {};
  }));
  return std::move(*overlay);
}

void KeptCaches::read_reports() {
  // These bound root's time and memory, whatever the job opens.
  constexpr int most_reads = 64;
  constexpr std::size_t most_files = 2'000'000;
  std::array<fanotify_event_metadata, 256> reports{};
  for (int reads = 0; reads < most_reads; ++reads) {
    const ssize_t size = ::read(reports_.get(), reports.data(), sizeof reports);
    if (size < 0 && (errno == EAGAIN || errno == EBADF)) break;
    const auto count = static_cast<std::size_t>(std::max<ssize_t>(size, 0)) / sizeof reports[0];
    for (const auto& report : std::span(reports).first(count)) {
      const Fd file(report.fd);
      struct stat status{};
      if (::fstat(file.get(), &status) == 0 && opened_.size() < most_files) {
        opened_[status.st_ino] = status.st_size;
      }
    }
  }
  next_read_ = Clock::now() + std::chrono::milliseconds(20);
}

std::vector<Fd> KeptCaches::open_written(const Place& place, const JobPaths& paths) const {
  std::vector<Fd> written;
  if (!place.volume.empty()) {
    const fs::path tree = JobPaths::tree_of(spec_.job_folder);
    Fd upper = open_folder(upper_of(tree, layer_name(place.volume)));
    if (FolderReader(upper.get(), ".").next() != nullptr) written.push_back(std::move(upper));
    return written;
  }
  for (const JobPaths::Mapping& home : paths.homes()) {
    Fd folder = open_folder(home.host);
    if (has_folders_of_job(folder.get(), {})) written.push_back(std::move(folder));
  }
  return written;
}

KeepTask::Place KeptCaches::hand_over(const Place& place, const JobPaths& paths) const {
  KeepTask::Place given{place.volume};
  // To keep a job's files would also keep the disk full.
  if (room_of(spec_.state_folder).free.bytes >= static_cast<std::int64_t>(spec_.parking_min_free)) {
    given.written = open_written(place, paths);
  }
  if (!given.written.empty() &&
      !provide_folder(place.stacks.front().folder, store_user(spec_.sandbox), 0755)) {
    given.written.clear();
  }
  for (const HeldStack& stack : place.stacks) {
    given.stacks.push_back(open_folder(stack.folder));
  }
  Below all = place.open_from(0);
  given.first_layers = std::move(all.layers);
  const std::size_t layers = given.first_layers.size();
  given.first_layers.push_back(std::move(all.volume));
  const Below below = place.open_from(1);
  const auto folders = place.volume.empty() ? spec_.kept.folders : std::vector<std::string>{""};
  for (const Fd& upper : given.written) {
    for (const std::string& folder : folders) {
      given.rearranged.merge(find_rearranged({upper, given.first_layers, place.is_hidden}, folder));
      given.bases.merge(find_bases(upper, below, folder));
    }
  }
  given.first_layers.resize(layers);
  return given;
}

void KeptCaches::keep(const EntryPoints& entry, const JobPaths& paths, const User& user,
                      Ending ending) {
  read_reports();
  const User store = store_user(spec_.sandbox);
  KeepTask task{.ending = ending};
  for (const auto& [inode, bytes] : opened_) {
    task.opened.push_back({inode, bytes});
  }
  Array stacks;
  bool has_work = !opened_.empty();
  for (const Place& place : places_) {
    const auto& given = task.places.emplace_back(hand_over(place, paths));
    has_work |= !given.written.empty();
    // Those that stay do no harm: they are whole, or no job is given them.
    constexpr std::size_t most_outdated = 1000;
    std::vector<std::string> outdated;
    for (const std::string& key : given.rearranged) {
      const bool counts = ending == Ending::succeeded && outdated.size() < most_outdated;
      if (counts && is_in_any(given.first_layers, key)) outdated.push_back(to_base64(key));
    }
    for (std::size_t index = 0; index < place.stacks.size(); ++index) {
      const fs::path name = spec_.identity.repository_key / place.stacks[index].folder.filename();
      if (!given.stacks[index]) continue;
      std::vector<std::string> keys = texts_of(place.stacks[index].halves, to_base64);
      if (index == 0) keys.insert(keys.end(), outdated.begin(), outdated.end());
      keys.resize(std::min(keys.size(), most_outdated));
      stacks.emplace_back(Object{{"name", name.string()}, {"outdated", keys}});
    }
  }
  if (stacks.empty()) return;
  const auto take = [&]() -> Result<Value> {
    // The store's user, with rights over the files of the job's user too.
    const std::string uids = fmt::format("0 {} 1\n1 {} 1", store.uid, user.uid);
    if (spec_.sandbox.enabled) TRY(become_root_of(uids, fmt::format("0 {} 1", store.gid)));
    return entry.keep_caches(spec_.kept, task);
  };
  const auto done = has_work ? run_in_child(take, Fd()) : Result<Value>();
  Object report = done.value_or(Value()).object();
  if (!done) report.set("warnings", Array(1, "No cache was kept: " + done.error().message));
  report.merge({{"had_entries", spec_.kept.has_layers}, {"stacks", std::move(stacks)}});
  write_report(spec_.job_folder, report);
}

}  // namespace gpu_runner::kept
