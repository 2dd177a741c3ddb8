#include "daemon/health/fault.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace gpu_runner::health {
namespace {

struct KnownXid {
  unsigned long long number;
  std::string_view meaning;
  Severity severity;
  Remedy remedy = Remedy::reset;
};

constexpr std::array known_xids{
    KnownXid{13, "exception in a kernel", Severity::program},
    KnownXid{31, "illegal memory access", Severity::program},
    KnownXid{43, "channel stopped", Severity::program},
    KnownXid{45, "clean-up after another error", Severity::program},
    KnownXid{48, "double-bit memory error", Severity::sick},
    KnownXid{63, "memory row remapped", Severity::program},
    KnownXid{64, "a memory row could not be remapped", Severity::sick},
    KnownXid{74, "NVLink error", Severity::sick},
    KnownXid{79, "fallen off the bus", Severity::dead, Remedy::person},
    KnownXid{92, "many single-bit memory errors", Severity::program},
    KnownXid{94, "contained memory error", Severity::passing},
    KnownXid{95, "uncontained memory error", Severity::dead},
    KnownXid{119, "the firmware does not answer", Severity::dead},
    KnownXid{120, "firmware error", Severity::dead},
};

}  // namespace

// A job can cause many Xids at will, so one that is not known to be the hardware's takes no card
// out of service. Where it is serious, the driver also asks for a recovery action.
Fault fault_of_xid(unsigned long long xid) {
  const auto* known = std::ranges::find(known_xids, xid, &KnownXid::number);
  if (known == known_xids.end()) return {fmt::format("Xid {}", xid), Severity::program};
  return {fmt::format("Xid {}, {}", xid, known->meaning), known->severity, known->remedy};
}

}  // namespace gpu_runner::health
