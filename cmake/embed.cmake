# Builds a text file into `target`, as `extern const std::string_view gpu_runner::NAME`.
function(embed_text target name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" content)
  set(source "${PROJECT_BINARY_DIR}/embedded/${name}.cpp")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
#include <string_view>
namespace gpu_runner {
extern const std::string_view @name@;
const std::string_view @name@ = R"embedded(@content@)embedded";
}
]])
  target_sources(${target} PRIVATE "${source}")
endfunction()
