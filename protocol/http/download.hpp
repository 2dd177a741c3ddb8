// A blocking download, for code that has no event loop.
#pragma once

#include <string>
#include <string_view>

#include "protocol/http/message.hpp"

namespace gpu_runner {

// Follows redirects and obeys the proxy variables. A status other than 2xx, a body that is cut
// short and a minute of silence are errors.
[[nodiscard]] Result<> download(const std::string& url, std::string_view ca_pem,
                                const BodySink& sink);

}  // namespace gpu_runner
