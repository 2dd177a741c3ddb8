# The part of the product that the fuzzers reach. Instrumented code is slow to compile, so this is
# not whole layers; when a fuzzer fails to link, add the file that it lacks.
set(patterns
  support/*
  protocol/expression/* protocol/job/* protocol/journal/* protocol/value/* protocol/workflow/*
  protocol/gitea/task protocol/github/job/message protocol/github/job/tokens
  protocol/github/listener/message
  protocol/github/auth/identity protocol/github/auth/rsa_key
  protocol/http/message protocol/http/stream protocol/http/node_network protocol/http/url
  agent/log/* agent/steps/artifacts_file agent/steps/command_files agent/steps/facts
  agent/steps/shell agent/steps/step_output agent/contract/identity agent/contract/paths agent/ccache/ccache agent/process/network
  agent/container/options/* agent/container/api/frames agent/container/api/exec
  agent/engine/builds/dockerfile
  agent/cache/artifacts/* agent/cache/entries/* agent/cache/files/* agent/cache/s3/*
  agent/cache/web/blobs agent/cache/web/call agent/cache/web/converse agent/cache/web/xml
  agent/debug/access/keys agent/debug/door/messages agent/debug/shell/wire
  agent/store/client agent/store/entry agent/store/envelope agent/store/service
  daemon/state/control_socket)
list(TRANSFORM patterns REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/\\1.cpp")
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/version\\.cpp$")

add_library(fuzzed STATIC ${sources})
# With a section each, functions that no fuzzer calls may refer to what is not listed.
target_compile_options(fuzzed PUBLIC -fsanitize=fuzzer-no-link -ffunction-sections)
target_link_libraries(fuzzed PUBLIC
  project_options fmt::fmt tl::expected OpenSSL::SSL Threads::Threads Boost::headers Boost::url
  nlohmann_json::nlohmann_json PkgConfig::yaml ${archive_library} PkgConfig::pcre2
  PkgConfig::xxhash PkgConfig::zlib carried_programs)
