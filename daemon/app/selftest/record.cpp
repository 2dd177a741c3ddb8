#include "daemon/app/selftest/record.hpp"

#include <algorithm>

#include "daemon/state/state_folder.hpp"
#include "support/text.hpp"

namespace gpu_runner::selftest {
namespace {

constexpr const char* file_name = "selftest.json";
constexpr int format = 1;

}  // namespace

std::string describe_drivers(const Machine& machine) {
  std::vector<std::string> drivers;
  for (const auto& [vendor, module] :
       {std::pair{Vendor::nvidia, "nvidia"}, {Vendor::amd, "amdgpu"}}) {
    if (std::ranges::count(machine.gpus, vendor, &Gpu::vendor) == 0) continue;
    const auto own = read_file(fs::path("/sys/module") / module / "version");
    // The kernel's own amdgpu has no version.
    const std::string kernel = read_file("/proc/sys/kernel/osrelease").value_or("");
    drivers.push_back(own ? fmt::format("{} {}", module, trim(*own))
                          : fmt::format("{} on Linux {}", module, trim(kernel)));
  }
  return join(drivers, ", ");
}

Result<> store_record(const fs::path& state_folder, const Record& record) {
  return store_document(
      state_folder / file_name, format,
      {{"passed", record.passed}, {"drivers", record.drivers}, {"time", record.time}});
}

Result<Record> load_record(const fs::path& state_folder) {
  TRY_ASSIGN(const Value stored, load_document(state_folder / file_name, format));
  return Record{stored["passed"].boolean(), stored["drivers"].string(), stored["time"].string()};
}

}  // namespace gpu_runner::selftest
