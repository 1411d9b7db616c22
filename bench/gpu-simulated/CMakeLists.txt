spillway_side_plugin(bench-plugins gpu-simulated gpu_simulated.cpp)
