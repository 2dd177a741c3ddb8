# Warnings, hardening and sanitizers, shared by every target.
option(GPU_RUNNER_WERROR "Treat warnings as errors" ON)
option(GPU_RUNNER_FUZZ "Build the targets of tests/fuzz/ with libFuzzer" OFF)
set(GPU_RUNNER_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

add_library(project_options INTERFACE)
target_include_directories(project_options INTERFACE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(project_options INTERFACE _GLIBCXX_ASSERTIONS)
# Designated initializers leave out the fields that keep their defaults.
target_compile_options(project_options INTERFACE
  -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wimplicit-fallthrough -Wno-missing-field-initializers
  -fstack-protector-strong $<$<BOOL:${GPU_RUNNER_WERROR}>:-Werror>)
# The static libarchive needs --gc-sections.
target_link_options(project_options INTERFACE LINKER:-z,relro,-z,now,--as-needed,--gc-sections)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 reports these inside std::string and std::optional in correct code, and its -Wshadow
  # objects to a parameter that is named like a member. It takes the sources in a folder's unit for
  # headers, and so objects to their file-local types.
  target_compile_options(project_options INTERFACE
    -Wno-restrict -Wno-maybe-uninitialized -Wno-shadow -Wno-subobject-linkage)
endif()

if(GPU_RUNNER_SANITIZE)
  set(sanitize "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:NO_SANITIZERS>>>:-fsanitize=${GPU_RUNNER_SANITIZE}>")
  target_compile_options(project_options INTERFACE
    ${sanitize} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(project_options INTERFACE ${sanitize})
endif()
