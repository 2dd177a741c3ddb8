#include "daemon/app/web/page.hpp"

#include <tuple>

namespace gpu_runner {

extern const std::string_view page_index_html, page_style_css, page_icon_svg, page_api_js,
    page_app_js, page_dom_js, page_gpus_js, page_jobs_js, page_log_js, page_timeline_js;

std::optional<web::Reply> web::page_file(std::string_view path) {
  constexpr std::string_view script = "text/javascript; charset=utf-8";
  const std::tuple<std::string_view, std::string_view, std::string_view> files[] = {
      {"/", page_index_html, "text/html; charset=utf-8"},
      {"/style.css", page_style_css, "text/css; charset=utf-8"},
      {"/icon.svg", page_icon_svg, "image/svg+xml"},
      {"/api.js", page_api_js, script},
      {"/app.js", page_app_js, script},
      {"/dom.js", page_dom_js, script},
      {"/gpus.js", page_gpus_js, script},
      {"/jobs.js", page_jobs_js, script},
      {"/log.js", page_log_js, script},
      {"/timeline.js", page_timeline_js, script},
  };
  for (const auto& [name, content, type] : files) {
    if (name == path) return Reply{.body = std::string(content), .type = type};
  }
  return std::nullopt;
}

}  // namespace gpu_runner
