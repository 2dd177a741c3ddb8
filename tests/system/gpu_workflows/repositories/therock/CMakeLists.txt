cmake_minimum_required(VERSION 3.20)
project(TheRock NONE)
add_custom_target(dist ALL
  COMMAND mkdir -p dist/rocm artifacts
  COMMAND cp ${CMAKE_SOURCE_DIR}/${CK_SOURCE_DIR}/gemm.h ${CMAKE_SOURCE_DIR}/fetched dist/rocm)
add_custom_target(therock-archives
  COMMAND ${CMAKE_COMMAND} -E tar cJf artifacts/${FAMILIES}.tar.xz dist/rocm)
