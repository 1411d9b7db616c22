#include "server/server.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <list>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/engine.hpp"
#include "hub/locator.hpp"
#include "server/listener.hpp"
#include "server/routes.hpp"
#include "server/watchdog.hpp"

namespace spillway {
namespace {

// What requests may hold together.
constexpr uint64_t least_request_bytes = 16 * MiB;
constexpr uint64_t most_request_bytes = 256 * MiB;
constexpr uint64_t store_divisor = 4;  // stored responses get this part of it again
// A cap so small has nothing to give, beyond the RAM that the runtime leaves for work.
constexpr uint64_t smallest_divided_ram = 64 * MiB;
// Connections beyond the queue's length, each with a thread.
constexpr uint64_t most_spare_connections = 1024;
constexpr uint64_t request_bytes_per_spare_connection = 128 * KiB;
constexpr uint64_t descriptors_for_the_model = 128;

// Static, because a signal handler raises it.
const Wakeup& draining() {
  static const Wakeup wakeup;
  return wakeup;
}

void on_stop_signals(void (*handler)(int)) {
  std::signal(SIGTERM, handler);
  std::signal(SIGINT, handler);
}

void start_draining(int /*signal*/) {
  const int interrupted_errno = errno;
  on_stop_signals(SIG_DFL);
  draining().raise();
  errno = interrupted_errno;
}

// The usual soft limit is 1,024. Returns the new one.
uint64_t allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

uint64_t request_bytes_of(uint64_t ram) {
  return std::clamp(ram / 64, least_request_bytes, most_request_bytes);
}

// What is left of a cap on RAM after the server's share.
uint64_t engine_bytes_of(uint64_t ram) {
  const uint64_t bytes = request_bytes_of(ram);
  // Half as much again is for the connections' stacks and headers.
  return ram - std::min(bytes + bytes / 2 + bytes / store_divisor, less(ram, smallest_divided_ram));
}

// The engine advises a cap for its own part. The user's must hold the server's share too.
std::string with_servers_share(std::string refusal) {
  constexpr std::string_view flag = " --ram ";
  const size_t advice = refusal.find(flag, refusal.rfind("It runs with --"));
  if (advice == std::string::npos) return refusal;
  const size_t start = advice + flag.size();
  size_t digits = 0;
  const uint64_t needed = std::stoull(refusal.substr(start), &digits) * MiB;
  uint64_t cap = needed;
  while (engine_bytes_of(cap) < needed) cap += MiB;
  return refusal.replace(start, digits, std::to_string(cap / MiB));
}

// Takes the requests' part out of the pipeline's cap on RAM, and returns it.
uint64_t set_aside_request_memory(Pipeline& pipeline) {
  // Or the threshold would rise with the first large body, and later ones would never be unmapped.
  mallopt(M_MMAP_THRESHOLD, 1 * MiB);
  mallopt(M_TRIM_THRESHOLD, 2 * MiB);
  if (!pipeline.ram) return most_request_bytes;
  const uint64_t bytes = request_bytes_of(*pipeline.ram);
  pipeline.ram = engine_bytes_of(*pipeline.ram);
  return bytes;
}

size_t most_connections(size_t queue, uint64_t request_bytes, uint64_t descriptors) {
  const uint64_t spare =
      std::min(most_spare_connections, request_bytes / request_bytes_per_spare_connection);
  // A connection takes up to two descriptors.
  return std::clamp<uint64_t>(less(descriptors, descriptors_for_the_model) / 2, 1, queue + spare);
}

// The socket closes here, and not when the future is destroyed.
void serve_client(std::unique_ptr<ConnectionPool::Socket> socket, Routes& routes,
                  Seconds idle_time) {
  try {
    HttpConnection connection(*socket, idle_time, draining());
    while (connection.await_request()) routes.handle(connection);
  } catch (const ClientGone&) {
    debug("A client has left.");
  }
}

// Returns when the server has drained: a future's destructor waits for its thread.
void accept_clients(std::unique_ptr<Listener> listener, ConnectionPool& pool, Routes& routes,
                    const Loading& loading, Seconds idle_time) {
  std::list<std::future<void>> clients;
  while (spw::Descriptor descriptor = listener->accept(draining())) {
    auto socket = std::make_unique<ConnectionPool::Socket>(pool, std::move(descriptor));
    clients.remove_if([](const auto& client) {
      return client.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    try {
      clients.push_back(std::async(std::launch::async, serve_client, std::move(socket),
                                   std::ref(routes), idle_time));
    } catch (const std::system_error& problem) {
      warn("turned a client away, for want of a thread: {}", problem.what());
    }
  }
  listener.reset();
  if (loading.model()) inform("Finishing the requests in hand. Another signal stops at once.");
}

// The engine, loaded, with what serves requests from it.
struct Backend {
  Backend(const Pipeline& pipeline, const RuntimeOptions& runtime, const DefaultsFor& defaults_for,
          Dispatcher& dispatcher)
      : engine(pipeline, with_checkpoint(runtime, dispatcher), hub_locator(runtime.progress)),
        generator(engine),
        defaults(defaults_for(engine)),
        reader(engine, generator, defaults),
        watchdog(engine, generator) {
    engine.load();
    loaded = true;
  }

  RuntimeOptions with_checkpoint(RuntimeOptions runtime, Dispatcher& dispatcher) {
    runtime.checkpoint = [this, &dispatcher] {
      if (!loaded) return;
      generator.checkpoint();
      dispatcher.report_progress(generator);
    };
    return runtime;
  }

  bool loaded = false;
  Engine engine;
  Generator generator;
  QueryDefaults defaults;
  QueryReader reader;
  Watchdog watchdog;
};

void load(std::optional<Backend>& backend, const Pipeline& pipeline, const RuntimeOptions& runtime,
          const DefaultsFor& defaults_for, Dispatcher& dispatcher) {
  try {
    backend.emplace(pipeline, runtime, defaults_for, dispatcher);
  } catch (const Failure& failure) {
    const std::string message = with_servers_share(failure.what());
    if (message == failure.what()) throw;
    throw Failure(failure.status(), message);
  }
}

void run_passes(Dispatcher& dispatcher, Backend& backend, Status& status) {
  try {
    dispatcher.run(backend.generator, [&](std::vector<Output>& outputs) {
      backend.watchdog.inspect(outputs);
      if (backend.watchdog.lasting_failure()) draining().raise();
      status.follow(backend.engine, backend.generator);
    });
  } catch (const std::exception& problem) {
    // The requests in hand would wait for ever, so there is no draining.
    warn("the server has stopped: {}", problem.what());
    std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace

void serve(Pipeline pipeline, RuntimeOptions runtime, const DefaultsFor& defaults_for,
           const ServerOptions& options) {
  auto listener = std::make_unique<Listener>(options.host, options.port);
  const std::string url = listener->url();
  const uint64_t request_bytes = set_aside_request_memory(pipeline);
  ConnectionPool pool(most_connections(options.queue, request_bytes, allow_all_descriptors()));
  Loading loading;
  Dispatcher dispatcher(options.queue);
  Status status;
  Routes routes(loading, dispatcher, status,
                Access(options.keys, options.origins, listener->on_loopback()), request_bytes,
                request_bytes / store_divisor, Seconds(options.heartbeat_seconds));
  if (!listener->on_loopback() && options.keys.empty()) {
    warn("anyone who can reach {} can use the model. Set --api-key.", url);
  }
  runtime.progress = [&loading, show = std::move(runtime.progress)](std::string_view stage,
                                                                    uint64_t done, uint64_t total) {
    loading.note_progress(stage, done, total);
    show(stage, done, total);
  };

  std::optional<Backend> backend;  // outlives the connections
  draining().lower();
  inform("Listening at {} while the model loads.", url);
  const std::jthread acceptor([&] {
    accept_clients(std::move(listener), pool, routes, loading, Seconds(options.idle_seconds));
    dispatcher.stop();
  });
  try {
    load(backend, pipeline, runtime, defaults_for, dispatcher);
    status.follow(backend->engine, backend->generator);
  } catch (...) {
    loading.finish(std::nullopt);
    draining().raise();
    throw;
  }
  on_stop_signals(start_draining);
  loading.finish(ServedModel{backend->engine, backend->reader, backend->defaults});
  inform("The chat page is at {}/", url);
  inform("Serving {} at {}/v1 with a context of {} tokens.", backend->engine.name(), url,
         backend->engine.context());
  run_passes(dispatcher, *backend, status);
  if (const auto& cause = backend->watchdog.lasting_failure()) {
    fail("the server has stopped, since {}", *cause);
  }
}

}  // namespace spillway
