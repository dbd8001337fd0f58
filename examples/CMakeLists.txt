# Also a project of its own, against an installed twinkern:
#   cmake -S examples -B examples-build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples-build
cmake_minimum_required(VERSION 3.20)
project(twinkern_examples LANGUAGES CXX)

if(NOT TARGET twinkern::twinkern)
  find_package(twinkern REQUIRED)
endif()

enable_testing()
foreach(example joint_entropy dc_removal point_charge matrix_vector conjugate_gradients orbits)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE twinkern::twinkern)
  add_test(NAME example.${example} COMMAND ${example})
endforeach()
