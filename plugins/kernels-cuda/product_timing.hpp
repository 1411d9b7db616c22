// Times the paths of products on the GPU.
#pragma once

#include "blas.hpp"

namespace spw::cuda {

// From the user's cache, or else measured and put there. Where there is too little VRAM to measure,
// it warns and gives the fixed ones.
HandOver timed_hand_over(Host host, const Gpu& gpu, const std::string& gpu_name, Blas& blas);

}  // namespace spw::cuda
