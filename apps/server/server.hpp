// `spillway serve`: OpenAI's and Anthropic's APIs over HTTP.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/runtime_options.hpp"
#include "openai/query.hpp"
#include "plugin/pipeline.hpp"

namespace spillway {

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;
  std::vector<std::string> keys;     // with none, anyone is let in
  std::vector<std::string> origins;  // of the web pages that may use it
  size_t queue = 256;                // requests at once: arriving, waiting or running
  double idle_seconds = 60;
  double heartbeat_seconds = 10;
};

// They may depend on the model.
using DefaultsFor = std::function<QueryDefaults(const Engine&)>;

// Opens the port, loads the model and serves until SIGTERM or SIGINT, then finishes the requests in
// hand. A second signal ends the process. The calling thread runs the passes, and each connection
// gets its own. Fails, after answering those in hand, once every request would.
void serve(Pipeline pipeline, RuntimeOptions runtime, const DefaultsFor& defaults_for,
           const ServerOptions& options);

}  // namespace spillway
