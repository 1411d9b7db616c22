spillway_side_plugin(bench-plugins draft-scripted draft_scripted.cpp)
