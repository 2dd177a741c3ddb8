// What the operator has taken out of service with `drain`.
#pragma once

namespace gpu_runner {

class Drains {};

}  // namespace gpu_runner
