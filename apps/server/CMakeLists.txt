spillway_library(server spillway_openai spillway_hub Boost::headers Threads::Threads)
