spillway_library(server spillway_anthropic spillway_responses spillway_hub Boost::headers Threads::Threads)
