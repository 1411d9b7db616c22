spillway_test(kernels LINK spillway_conformance NEEDS kernels-cpu kernels-cuda)
