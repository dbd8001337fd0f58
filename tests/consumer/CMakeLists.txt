# An outside project that takes twinkern by add_subdirectory, and builds the README's C++ example.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
enable_testing()

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_subdirectory(${root} twinkern)

# Unrolled SIMD kernels take three times as long to compile if ASan marks the scope of every inlined variable.
get_target_property(kernels twinkern SOURCES)
list(FILTER kernels INCLUDE REGEX "/src/([a-z]+/cpu|rows|poisson/operator)/")
set_source_files_properties(${kernels} TARGET_DIRECTORY twinkern
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${root}/README.md)
file(READ ${root}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${readme}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp "${CMAKE_MATCH_1}")
add_executable(readme ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
target_link_libraries(readme PRIVATE twinkern::twinkern)
add_test(NAME readme COMMAND readme)
