cmake_minimum_required(VERSION 3.22)
project(arena_example LANGUAGES CUDA)

find_package(cbank REQUIRED)
add_executable(arena-cpp main.cu)
target_link_libraries(arena-cpp PRIVATE cbank::arena)
