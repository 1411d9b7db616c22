spillway_plugin(skip-policy LINK nlohmann_json::nlohmann_json)
