include(../support/pytest.cmake)
spillway_pytest(skip)
spillway_test(skip LINK spillway_calibrate)
