// Helpers for writing a plugin in C++: exceptions inside, codes at the boundary.
#pragma once

#include <cstdio>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "spillway/plugin.h"

namespace spw {

class Failure : public std::runtime_error {
 public:
  Failure(spw_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  spw_status status() const { return status_; }

 private:
  spw_status status_;
};

// Runs `body` and turns what it throws into a code and a message.
template <class Body>
spw_status guard(spw_error* error, Body&& body) noexcept {
  const auto report = [error](spw_status status, const char* message) {
    std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  try {
    body();
    return SPW_OK;
  } catch (const Failure& failure) {
    return report(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return report(SPW_NO_MEMORY, "out of memory");
  } catch (const std::exception& failure) {
    return report(SPW_FAILED, failure.what());
  }
}

// The reverse of `guard`: calls `function(arguments..., &error)` and throws if it fails.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  spw_error error;
  error.message[0] = '\0';
  const spw_status status = function(arguments..., &error);
  if (status == SPW_OK) return;
  error.message[sizeof error.message - 1] = '\0';
  throw Failure(status, error.message);
}

constexpr uint64_t divide_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return divide_up(value, unit) * unit; }

class Host {
 public:
  explicit Host(const spw_host* host) : host_(host) {}
  const spw_host* operator->() const { return host_; }
  void log(int32_t level, const std::string& message) const {
    host_->log(host_->context, level, message.c_str());
  }
  uint64_t now_ns() const { return host_->now_ns(host_->context); }
  bool tracing() const { return host_->trace != nullptr; }
  void trace(const char* track, const char* name, uint64_t start_ns, uint64_t end_ns) const {
    if (tracing()) host_->trace(host_->context, track, name, start_ns, end_ns);
  }

 private:
  const spw_host* host_;
};

// Valid only during `create`.
class Options {
 public:
  explicit Options(std::span<const spw_option_value> values) : values_(values) {}
  bool flag(std::string_view name) const { return find(name).integer != 0; }
  uint64_t integer(std::string_view name) const {
    return static_cast<uint64_t>(find(name).integer);
  }
  double real(std::string_view name) const { return find(name).real; }
  std::string text(std::string_view name) const { return find(name).text; }
  std::vector<std::string> paths(std::string_view name) const {
    std::vector<std::string> result;
    for (std::string_view rest = find(name).text; !rest.empty();) {
      result.emplace_back(rest.substr(0, rest.find('\n')));
      rest.remove_prefix(result.back().size() + 1);
    }
    return result;
  }

 private:
  const spw_option_value& find(std::string_view name) const {
    for (const spw_option_value& value : values_) {
      if (name == value.name) return value;
    }
    throw Failure(SPW_FAILED, "the option " + std::string(name) + " was not declared");
  }

  std::span<const spw_option_value> values_;
};

// The entry table for a class with a constructor `(Host, const Options&)` and, optionally, a
// `static void probe(Host)` that throws the reason why it cannot run here.
template <class Instance>
constexpr spw_plugin make_plugin(const char* name, const char* summary,
                                 std::span<const spw_option> options,
                                 const void* (*find_interface)(const char*)) {
  return {
      sizeof(spw_plugin),
      SPW_PLUGIN_REVISION,
      name,
      summary,
      options.data(),
      options.size(),
      [](const spw_host* host, spw_error* error) {
        return guard(error, [&] {
          if constexpr (requires { Instance::probe(Host(host)); }) Instance::probe(Host(host));
        });
      },
      [](const spw_host* host, const spw_option_value* values, size_t count, void** self,
         spw_error* error) {
        return guard(error, [&] { *self = new Instance(Host(host), Options({values, count})); });
      },
      [](void* self) { delete static_cast<Instance*>(self); },
      find_interface};
}

}  // namespace spw
