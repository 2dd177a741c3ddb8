cmake_minimum_required(VERSION 3.20)
project(all-reduce LANGUAGES CXX)

set(RANKS 1 CACHE STRING "How many GPUs take part")

add_executable(all-reduce main.cpp ring.cpp)
target_compile_features(all-reduce PRIVATE cxx_std_17)
target_compile_definitions(all-reduce PRIVATE RANKS=${RANKS})
