// Reads the flat lists that Azure's clients and S3's servers send.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpu_runner::actions_cache {

// The text of each element of this name. Neither sends attributes in them, and the names and ids
// in question have no character that would be escaped.
[[nodiscard]] std::vector<std::string> xml_texts(std::string_view xml, std::string_view element);
// Of the first; empty if there is none.
[[nodiscard]] std::string xml_text(std::string_view xml, std::string_view element);

}  // namespace gpu_runner::actions_cache
