// The rules for [[volume]] tables that go beyond one value.
#pragma once

#include "config/settings.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// As in values.hpp, the error continues the setting's name.
[[nodiscard]] Result<> check_volume_name(std::string_view text);
[[nodiscard]] Result<> check_volume_path(std::string_view text);

[[nodiscard]] Result<> check_volume(const VolumeSettings& volume,
                                    const std::vector<VolumeSettings>& earlier);

// Replaces each volume that the pool names with the one of that name.
[[nodiscard]] Result<> resolve_volumes(PoolSettings& pool, const std::vector<VolumeSettings>& all);

}  // namespace gpu_runner
