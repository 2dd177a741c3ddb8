// A file that has no name until it is whole, so that a kill or a full disk leaves nothing behind.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/files.hpp"

namespace gpu_runner::actions_cache {

// Leads to what the descriptor is open on, for this process.
[[nodiscard]] fs::path path_of(const Fd& file);

[[nodiscard]] Result<Fd> make_draft(const fs::path& folder);
// False if the name is taken.
[[nodiscard]] Result<bool> publish(const Fd& draft, const fs::path& name);

// Several threads may use these on one file.
[[nodiscard]] Result<> write_at(const Fd& file, std::uint64_t offset, std::string_view data);
// Fills all of `buffer`.
[[nodiscard]] Result<> read_at(const Fd& file, std::uint64_t offset, std::string& buffer);
[[nodiscard]] Result<> send_part(int socket, const Fd& file, std::uint64_t offset,
                                 std::uint64_t count);
[[nodiscard]] std::uint64_t size_of(const Fd& file);

// For the daemon's log, where it appears when the job has ended.
void tell_operator(std::string_view message);

}  // namespace gpu_runner::actions_cache
