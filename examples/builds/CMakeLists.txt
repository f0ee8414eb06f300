cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "The GPUs to build for")
project(lookup LANGUAGES CXX CUDA)

add_executable(app main.cpp table.cu lookup.cu)
set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
