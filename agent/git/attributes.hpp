// What a commit's names and attributes mean for writing its files.
#pragma once

#include <string_view>

#include "agent/git/library.hpp"

namespace gpu_runner::git {

constexpr std::string_view attributes_name = ".gitattributes";

// Whether a tree's entry may have this name: it stays in its folder, and is no repository.
[[nodiscard]] bool is_plain_name(std::string_view name);

// Who can turn the stored content into that of the working tree.
enum class Conversion { none, by_library, by_program };

// For the content of one attributes file. It may overstate the need, and never understates it.
[[nodiscard]] Result<Conversion> conversion_by(git_repository* repository, const git_oid& file);

}  // namespace gpu_runner::git
