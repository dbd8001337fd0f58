find_package(GTest REQUIRED)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(twinkern_tests ${tests})
target_include_directories(twinkern_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(twinkern_tests PRIVATE -O1 -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(twinkern_tests PRIVATE twinkern GTest::gtest_main)
add_test(NAME layers COMMAND ${PROJECT_SOURCE_DIR}/tools/check-layers)
add_test(NAME library COMMAND twinkern_tests --gtest_brief=1)
