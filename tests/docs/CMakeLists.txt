include(../support/pytest.cmake)
spillway_pytest(docs)
