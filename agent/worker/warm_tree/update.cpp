#include "agent/worker/warm_tree/update.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "agent/common/system/parallel.hpp"
#include "agent/common/system/user.hpp"
#include "agent/git/library.hpp"
#include "support/text.hpp"

namespace gpu_runner::warm {
namespace {

// Writes files of a warm tree from a mirror's objects.

struct WantedFile {
  // From the top of the tree. Its folder exists, and the file does not.
  std::string path;
  // Gets the file's stamp.
  Entry* entry = nullptr;
};

// Neighbours share a folder, whose lock threads would otherwise fight over.
constexpr std::size_t batch_size = 32;

bool create(const Fd& top, const WantedFile& file, std::string_view content) {
  const char* path = file.path.c_str();
  if (file.entry->mode == GIT_FILEMODE_LINK) {
    return ::symlinkat(std::string(content).c_str(), top.get(), path) == 0;
  }
  const mode_t mode = file.entry->mode == GIT_FILEMODE_BLOB_EXECUTABLE ? 0755 : 0644;
  const Fd output(::openat(top.get(), path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  return output && write_all(output.get(), content);
}

Result<> write_one(git_repository* mirror, const Fd& top, const WantedFile& file,
                   const timespec& time) {
  git::Blob blob;
  const int found = git_blob_lookup(blob.out(), mirror, &file.entry->id);
  if (found < 0) return git::check(found, "read " + file.path);
  const std::string_view content(static_cast<const char*>(git_blob_rawcontent(blob)),
                                 git_blob_rawsize(blob));
  if (!create(top, file, content)) return fail_errno("cannot write {}", file.path);
  return set_time(top.get(), file.path, time, *file.entry);
}

// Each gets its object's bytes, whatever its attributes say, and the modification time `time`.
Result<> write_files(const fs::path& mirror, const Fd& top, const std::vector<WantedFile>& files,
                     const timespec& time) {
  const std::size_t batches = (files.size() + batch_size - 1) / batch_size;
  const std::size_t threads = std::min(useful_threads(), batches);
  std::atomic<std::size_t> next = 0;
  return for_each_at_once(threads, threads, [&](std::size_t) -> Result<> {
    // libgit2's repositories serve one thread each.
    TRY_ASSIGN(const git::Repository repository, git::open_repository(mirror));
    for (std::size_t batch = next++; batch < batches; batch = next++) {
      const auto rest = std::span(files).subspan(batch * batch_size);
      for (const auto& file : rest.first(std::min(batch_size, rest.size()))) {
        TRY(write_one(repository, top, file, time));
      }
    }
    return {};
  });
}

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
