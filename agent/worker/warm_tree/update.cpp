#include "agent/worker/warm_tree/update.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include "agent/common/system/user.hpp"
#include "agent/git/library.hpp"
#include "agent/worker/warm_tree/file_writer.hpp"
#include "support/text.hpp"

namespace gpu_runner::warm {
namespace {

using State = Entry::State;

bool is_same(const Entry& first, const Entry& second) {
  return first.mode == second.mode && git_oid_equal(&first.id, &second.id) != 0;
}

// Removes what must go, makes the folders, and lists the files that are left to write.
class Planner {
 public:
  Planner(git_repository* repository, const Fd& top) : repository_(repository), top_(top) {}

  // `path` is empty, or has a slash at its end.
  Result<> move_folder(Entry& folder, const git_oid& id, const std::string& path) {
    if (std::ranges::count(path, '/') > deepest_folder) return fail("{} lies too deep", path);
    TRY_ASSIGN(std::vector<Entry> wanted, list(id, path));
    std::vector<Entry> old = std::exchange(folder.children, std::move(wanted));
    folder.id = id;
    std::map<std::string_view, Entry*> known;
    for (Entry& entry : old) {
      known.emplace(entry.name, &entry);
    }
    for (Entry& entry : folder.children) {
      const auto found = known.extract(entry.name);
      TRY(move_entry(found ? found.mapped() : nullptr, entry, path));
    }
    for (const auto& [name, entry] : known) {
      TRY(remove(*entry, path));
    }
    return {};
  }

  std::vector<WantedFile> files;

 private:
  Result<std::vector<Entry>> list(const git_oid& id, const std::string& path) const {
    git::Tree tree;
    TRY(git::check(git_tree_lookup(tree.out(), repository_, &id), "read the folder /" + path));
    std::vector<Entry> entries(git_tree_entrycount(tree));
    if (entries.empty()) return fail("the folder /{} is empty, and git leaves such out", path);
    std::set<std::string_view> names;
    for (std::size_t number = 0; number < entries.size(); ++number) {
      const git_tree_entry* item = git_tree_entry_byindex(tree, number);
      const std::string_view name = git_tree_entry_name(item);
      const bool is_forbidden_link = git_tree_entry_filemode(item) == GIT_FILEMODE_LINK &&
                                     equals_ignoring_case(name, ".gitmodules");
      if (!git::is_plain_name(name) || is_forbidden_link || !names.insert(name).second) {
        return fail("the commit holds the path '{}{}', which git forbids", path, name);
      }
      entries[number] = {std::string(name), git_tree_entry_filemode(item),
                         *git_tree_entry_id(item)};
    }
    return entries;
  }

  Result<> move_entry(Entry* old, Entry& entry, const std::string& folder) {
    if (old != nullptr && is_same(*old, entry) && old->state == State::whole) {
      entry.stamp = old->stamp;
      entry.children = std::move(old->children);
      return {};
    }
    const std::string path = folder + entry.name;
    const bool is_tree = entry.mode == GIT_FILEMODE_TREE;
    const bool stays_tree = is_tree && old != nullptr && old->mode == entry.mode;
    if (old != nullptr && !stays_tree) TRY(remove(*old, folder));
    if (stays_tree) entry.children = std::move(old->children);
    if (!entry.is_folder()) {
      files.push_back({path, &entry});
    } else if (!stays_tree || old->state == State::missing) {
      TRY(make_folder(path));
    }
    if (!is_tree) return {};
    return move_folder(entry, git_oid(entry.id), path + '/');
  }

  Result<> make_folder(const std::string& path) const {
    if (::mkdirat(top_.get(), path.c_str(), 0755) == 0) return {};
    return fail_errno("cannot make the folder {}", path);
  }

  Result<> remove(const Entry& entry, const std::string& folder) const {
    if (entry.state == State::missing) return {};
    const std::string path = folder + entry.name;
    if (entry.is_folder()) TRY(empty_folder(top_.get(), path));
    if (::unlinkat(top_.get(), path.c_str(), entry.is_folder() ? AT_REMOVEDIR : 0) == 0) return {};
    return fail_errno("cannot remove {}", path);
  }

  git_repository* repository_;
  const Fd& top_;
};

// Also raises `newest` to the latest ctime or mtime of all.
Result<> stamp_folders(const Fd& top, Entry& folder, const std::string& path, const timespec& time,
                       std::int64_t& newest) {
  TRY(set_time(top.get(), path, time, folder));
  for (Entry& entry : folder.children) {
    if (entry.is_folder()) TRY(stamp_folders(top, entry, path + '/' + entry.name, time, newest));
    newest = std::max({newest, entry.stamp.changed, entry.stamp.modified});
  }
  return {};
}

// A file system's clock moves in steps of up to a second, and a change within the same step as the
// one before it would leave no trace.
Result<> wait_for_clock(const Fd& top, std::int64_t newest) {
  constexpr int most_milliseconds = 1500;
  for (int waited = 0; waited < most_milliseconds; ++waited) {
    struct stat status{};
    if (::futimens(top.get(), nullptr) != 0 || ::fstat(top.get(), &status) != 0) break;
    // Asked for a ctime, a kernel may make the next one finer than it makes those of other files.
    timespec coarse{};
    ::clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
    const std::int64_t changed = Stamp::of(status).changed;
    status.st_ctim = coarse;
    if (std::min(changed, Stamp::of(status).changed) > newest) return {};
    ::usleep(1000);
  }
  return fail("the clock was set back");
}

}  // namespace

Result<std::size_t> update(const fs::path& mirror, const std::string& commit, const Fd& top,
                           Entry& entry, const timespec& time) {
  TRY_ASSIGN(const git::Repository repository, git::open_repository(mirror));
  TRY_ASSIGN(const git::Commit found, git::find_commit(repository, commit));
  Planner planner(repository, top);
  TRY(planner.move_folder(entry, *git_commit_tree_id(found), {}));
  TRY(write_files(mirror, top, planner.files, time));
  std::int64_t newest = 0;
  TRY(stamp_folders(top, entry, ".", time, newest));
  TRY(wait_for_clock(top, newest));
  return planner.files.size();
}

Result<> lock_into_folder() {
  git::start_library();
  if (::chroot(".") != 0) return fail_errno("cannot enter the mirror");
  return drop_capabilities();
}

}  // namespace gpu_runner::warm
