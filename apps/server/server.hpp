// `spillway serve`: OpenAI's API over HTTP.
#pragma once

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

// Opens the port, loads the model and serves until SIGTERM or SIGINT, then finishes the requests in
// hand. A second signal ends the process. The calling thread runs the passes, and each connection
// gets its own. Fails, after answering those in hand, once every request would.
void serve(Pipeline pipeline, RuntimeOptions runtime, const QueryDefaults& defaults,
           const ServerOptions& options);

}  // namespace spillway
