# Compiles each folder as one unit. Most of a small file's compile time goes into headers and
# templates that its neighbours need too, so this halves a cold build. In return, the files of one
# folder cannot use the same name for different things.

# The sources are relative to the project, so that ccache finds a unit in every checkout.
function(add_sources_by_folder target)
  set(units "")
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    # The probe has the same few names for each vendor's runtime.
    if(folder MATCHES "/probe$")
      set(folder "${source}")
    endif()
    string(MAKE_C_IDENTIFIER "${folder}" unit)
    list(APPEND units ${unit})
    string(APPEND text_${unit} "#include \"${source}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES units)
  foreach(unit ${units})
    set(file "${PROJECT_BINARY_DIR}/folders/${unit}.cpp")
    file(CONFIGURE OUTPUT "${file}" CONTENT "${text_${unit}}")
    target_sources(${target} PRIVATE "${file}")
  endforeach()

  # Never built. It gives editors and clang-tidy a command for each file, and so shows what a file
  # fails to include by itself.
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/" OUTPUT_VARIABLE files)
  add_library(${target}_files OBJECT EXCLUDE_FROM_ALL ${files})
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
    set_property(TARGET ${target}_files PROPERTY ${property} "$<TARGET_PROPERTY:${target},${property}>")
  endforeach()
endfunction()
