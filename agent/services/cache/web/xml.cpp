#include "agent/services/cache/web/xml.hpp"

#include <fmt/core.h>

namespace gpu_runner::actions_cache {

std::vector<std::string> xml_texts(std::string_view xml, std::string_view element) {
  const std::string opening = fmt::format("<{}>", element);
  const std::string closing = fmt::format("</{}>", element);
  std::vector<std::string> texts;
  for (;;) {
    const std::size_t start = xml.find(opening);
    const std::size_t end = xml.find(closing, start);
    if (end == std::string_view::npos) return texts;
    texts.emplace_back(xml.substr(start + opening.size(), end - start - opening.size()));
    xml.remove_prefix(end);
  }
}

std::string xml_text(std::string_view xml, std::string_view element) {
  const auto texts = xml_texts(xml, element);
  return texts.empty() ? "" : texts.front();
}

}  // namespace gpu_runner::actions_cache
