cmake_minimum_required(VERSION 3.25)
project(spirals LANGUAGES CXX)

find_package(pyneedle 0.1 CONFIG REQUIRED)

add_executable(spirals spirals.cpp)
target_link_libraries(spirals PRIVATE pyneedle::runtime)
