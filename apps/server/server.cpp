#include "server/server.hpp"

#include <sys/resource.h>

#include <csignal>
#include <future>
#include <list>

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/engine.hpp"
#include "server/listener.hpp"
#include "server/routes.hpp"

namespace spillway {
namespace {

// Beyond the queue's length. Further clients wait in the kernel's backlog.
constexpr size_t spare_connections = 1024;
constexpr Seconds pause_when_crowded{0.05};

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

// A connection takes two descriptors, and the usual soft limit is 1,024.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void serve_client(spw::Descriptor socket, Routes& routes, Seconds idle_time) {
  try {
    HttpConnection connection(std::move(socket), idle_time, draining());
    while (connection.await_request()) routes.handle(connection);
  } catch (const ClientGone&) {
    debug("A client has left.");
  }
}

// Returns when the server has drained: a future's destructor waits for its thread.
void accept_clients(std::unique_ptr<Listener> listener, Routes& routes,
                    const ServerOptions& options) {
  std::list<std::future<void>> clients;
  const auto has_room = [&] {
    clients.remove_if([](const auto& client) {
      return client.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    return clients.size() < options.queue + spare_connections;
  };
  while (spw::Descriptor socket = listener->accept(draining())) {
    while (!has_room()) std::this_thread::sleep_for(pause_when_crowded);
    try {
      clients.push_back(std::async(std::launch::async, serve_client, std::move(socket),
                                   std::ref(routes), Seconds(options.idle_seconds)));
    } catch (const std::system_error& problem) {
      warn("turned a client away, for want of a thread: {}", problem.what());
    }
  }
  listener.reset();
  inform("Finishing the requests in hand. Another signal stops at once.");
}

// Once queued work has failed, as when a GPU falls off the bus, every wait fails, and only a new
// process can serve again.
std::optional<std::string> lasting_failure(KernelSet& device) {
  try {
    device.finish(SPW_QUEUE_COMPUTE);
  } catch (const Failure& failure) {
    if (failure.status() != SPW_NO_MEMORY) return failure.what();
  }
  return std::nullopt;
}

}  // namespace

void serve(Engine& engine, const QueryDefaults& defaults, const ServerOptions& options) {
  Generator generator(engine);
  const QueryReader reader(engine, generator, defaults);
  // Before the weights load, so that a port in use is reported at once.
  auto listener = std::make_unique<Listener>(options.host, options.port);
  Dispatcher dispatcher(generator, options.queue);
  Routes routes(engine, reader, dispatcher,
                Access(options.api_key, options.origins, listener->on_loopback()),
                Seconds(options.heartbeat_seconds));
  if (!listener->on_loopback() && options.api_key.empty()) {
    warn("anyone who can reach {} can use the model. Set --api-key.", listener->url());
  }
  engine.load();

  allow_all_descriptors();
  draining().lower();
  on_stop_signals(start_draining);
  inform("Serving {} at {}/v1 with a context of {} tokens.", engine.name(), listener->url(),
         engine.context());
  const std::jthread acceptor([&] {
    accept_clients(std::move(listener), routes, options);
    dispatcher.stop();
  });
  std::optional<std::string> loss;
  dispatcher.run([&] {
    if (!loss) loss = lasting_failure(engine.runtime().device());
    if (loss) draining().raise();
  });
  if (loss) fail("the server has stopped, since its device cannot recover: {}", *loss);
}

}  // namespace spillway
