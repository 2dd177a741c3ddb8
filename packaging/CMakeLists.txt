# The program of the packages: the same objects, linked to need no more than glibc 2.34, libgcc and
# OpenSSL 3 from the system. The other shared libraries travel in lib/gpu-runner.
find_library(static_url libboost_url.a REQUIRED)

add_executable(gpu-runner-portable EXCLUDE_FROM_ALL ../daemon/main.cpp portable/glibc.cpp
               portable/libraries.cpp)
# What these define first, --as-needed no longer takes from the shared libraries.
target_link_libraries(gpu-runner-portable PRIVATE ${static_url} daemon)
# RPATH, unlike RUNPATH, also holds for what those libraries load.
target_link_options(gpu-runner-portable PRIVATE -static-libstdc++ -shared-libgcc -s
                    LINKER:--disable-new-dtags,--exclude-libs=ALL)
set_target_properties(gpu-runner-portable PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "$ORIGIN/../lib/gpu-runner")
