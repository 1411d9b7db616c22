spillway_library(server spillway_openai Boost::headers Threads::Threads)
