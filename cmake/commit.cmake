# Run at each build: writes the checkout's commit to OUTPUT, touching it only when that has changed.
execute_process(COMMAND git -C "${SOURCE}" --git-dir .git rev-parse --short=12 HEAD
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT [[
namespace gpu_runner {
extern const char* const built_commit;
const char* const built_commit = "@commit@";
}
]])
