// The entries of the package managers' caches. Each function is a part of a Rule.
#pragma once

#include <string>
#include <vector>

#include "agent/common/kept/layer.hpp"
#include "agent/contract/kept.hpp"
#include "agent/services/kept/written.hpp"

namespace gpu_runner::kept {

using Files = std::vector<FileSource>;
using Paths = std::vector<std::string>;

// pip stores a download before it checks it, and never fetches a wrong one again. So of a job that
// has failed, only those count whose hash is in an index that the job has read.
[[nodiscard]] Paths sound_pip_downloads(const Written& home, Paths bodies, Ending ending);

// pip and uv know a download by its URL. Unless its server has called it immutable, these change
// the stored answer so that the next job must ask the server whether it is still the same.
[[nodiscard]] Files pip_download(const Written& home, const std::string& body);
[[nodiscard]] Files old_pip_download(const Written& home, const std::string& answer);
[[nodiscard]] Files uv_wheel(const Written& home, const std::string& pointer);

[[nodiscard]] Files conda_package(const Written& home, const std::string& archive);
[[nodiscard]] Files mamba_package(const Written& home, const std::string& archive);
[[nodiscard]] Files npm_package(const Written& home, const std::string& path);
[[nodiscard]] Files cargo_crate(const Written& home, const std::string& path);

}  // namespace gpu_runner::kept
