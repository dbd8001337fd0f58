find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_STATIC NOMINSIZE
                    arrays.cpp call.cpp electrostatics.cpp entropy.cpp module.cpp nbody.cpp poisson.cpp rows.cpp
                    tensors.cpp)
target_precompile_headers(_core PRIVATE binding.hpp)
target_link_libraries(_core PRIVATE twinkern Python::NumPy)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS _core twinkern twinkern_blas LIBRARY DESTINATION twinkern COMPONENT python)
