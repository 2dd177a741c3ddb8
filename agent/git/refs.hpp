// A repository's refs as one table, read and written whole.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "agent/git/library.hpp"
#include "support/error.hpp"

namespace gpu_runner::git {

// From full names to object ids.
using Refs = std::map<std::string, std::string, std::less<>>;

// Short enough to need no allocation, so they cannot throw.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
inline const std::string branch_prefix = "refs/heads/";
inline const std::string tag_prefix = "refs/tags/";
// NOLINTEND(bugprone-throwing-static-initialization)

[[nodiscard]] bool is_branch_or_tag(std::string_view name);

// A name below "refs/" that git accepts. It holds no pattern, space or line end.
[[nodiscard]] bool is_full_ref_name(const std::string& name);

// Leaves out symbolic refs.
[[nodiscard]] Result<Refs> read_refs(git_repository* repository);

// The content of a packed-refs file.
[[nodiscard]] std::string packed_refs_text(const Refs& refs);
[[nodiscard]] Refs parse_packed_refs(std::string_view text);

// Those whose names start with `start`.
[[nodiscard]] Refs refs_starting_with(const Refs& refs, std::string_view start);

}  // namespace gpu_runner::git
