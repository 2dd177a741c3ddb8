// libgit2: its start-up, owners for its objects, and its errors as Results.
#pragma once

#include <git2.h>

#include <string>
#include <string_view>
#include <utility>

#include "support/files.hpp"

namespace gpu_runner::git {

// Must come before any other call of libgit2; the functions that open a repository see to it.
// Afterwards the library reads no configuration but a repository's own.
void start_library();

template <typename T, void (*Free)(T*)>
class Handle {
 public:
  Handle() = default;
  Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Handle() {
    if (object_ != nullptr) Free(object_);
  }

  operator T*() const { return object_; }
  // For the call that fills an empty handle.
  [[nodiscard]] T** out() { return &object_; }

 private:
  T* object_ = nullptr;
};

using Blob = Handle<git_blob, git_blob_free>;
using Commit = Handle<git_commit, git_commit_free>;
using Config = Handle<git_config, git_config_free>;
using Diff = Handle<git_diff, git_diff_free>;
using Index = Handle<git_index, git_index_free>;
using AnyObject = Handle<git_object, git_object_free>;
using ObjectDatabase = Handle<git_odb, git_odb_free>;
using Reference = Handle<git_reference, git_reference_free>;
using Repository = Handle<git_repository, git_repository_free>;
using Signature = Handle<git_signature, git_signature_free>;
using Tree = Handle<git_tree, git_tree_free>;
using TreeEntry = Handle<git_tree_entry, git_tree_entry_free>;

// What went wrong in this thread's last failed call.
[[nodiscard]] std::string last_error();

// Ends the message of an error that a missing or corrupt object is the cause of. Errors cross
// processes as text, so the text says it.
constexpr std::string_view damage_note = " (the repository's objects are damaged)";
[[nodiscard]] bool is_damage(const Error& error);

// Turns a negative `code` into "cannot ACTION: CAUSE".
[[nodiscard]] Result<> check(int code, std::string_view action);

// `folder` is a working tree or a bare repository; the folders above it are not searched.
[[nodiscard]] Result<Repository> open_repository(const fs::path& folder);

[[nodiscard]] std::string to_text(const git_oid* id);
[[nodiscard]] inline std::string_view raw_bytes(const git_oid& id) {
  return {reinterpret_cast<const char*>(id.id), GIT_OID_RAWSZ};
}

constexpr std::string_view attributes_name = ".gitattributes";

// Whether a tree's entry may have this name: it stays in its folder, and is no repository.
[[nodiscard]] bool is_plain_name(std::string_view name);

// The commit with this id, or the one that the tag with this id leads to.
[[nodiscard]] Result<Commit> find_commit(git_repository* repository, const std::string& id);
[[nodiscard]] Result<Tree> find_tree(git_repository* repository, const std::string& commit);

// The file at `path` in a commit.
[[nodiscard]] Result<std::string> read_blob(git_repository* repository, const std::string& commit,
                                            std::string_view path);

// Empty if it is not set.
[[nodiscard]] std::string config_value(git_config* config, const char* key);

}  // namespace gpu_runner::git
