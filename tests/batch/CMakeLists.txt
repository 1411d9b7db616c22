include(../support/pytest.cmake)
spillway_pytest(batch)
spillway_test(batch LINK spillway_batch)
