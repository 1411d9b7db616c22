// The table of a kernel set that is written in C++. Its class has a member function for each entry
// of kernels.h, which returns its result and throws its failure.
#pragma once

#include <string_view>

#include "spillway/kernels.h"
#include "spillway/plugin.hpp"
#include "spillway/sized.hpp"

namespace spw {

// The `find_interface` of a plugin whose instances are of the class `Instance`.
template <class Instance>
const void* find_kernels(const char* id) {
  static constexpr auto of = [](void* self) -> Instance& { return *static_cast<Instance*>(self); };
  static constexpr spw_kernels table{
      sizeof(spw_kernels),
      [](void* self, spw_device* device, spw_error* error) {
        return guard(error, [&] {
          const spw_device ours = of(self).describe();
          copy_sized(device, &ours);
        });
      },
      [](void* self, uint64_t most_bytes, void** region, spw_error* error) {
        return guard(error, [&] { *region = of(self).reserve_region(most_bytes); });
      },
      [](void* self, void* region, uint64_t bytes, spw_error* error) {
        return guard(error, [&] { of(self).resize_region(region, bytes); });
      },
      [](void* self, void* region) { of(self).release_region(region); },
      [](void* self, void* address, uint64_t bytes, int32_t memory, void** seen, spw_error* error) {
        return guard(error, [&] { *seen = of(self).register_memory(address, bytes, memory); });
      },
      [](void* self, void* address) { of(self).unregister_memory(address); },
      [](void* self, void** event, spw_error* error) {
        return guard(error, [&] { *event = of(self).create_event(); });
      },
      [](void* self, void* event) { of(self).destroy_event(event); },
      [](void* self, int32_t queue, void* event, spw_error* error) {
        return guard(error, [&] { of(self).record_event(queue, event); });
      },
      [](void* self, int32_t queue, void* event, spw_error* error) {
        return guard(error, [&] { of(self).await_event(queue, event); });
      },
      [](void* self, void* event, int32_t block, int32_t* reached, spw_error* error) {
        return guard(error, [&] { *reached = of(self).query_event(event, block != 0) ? 1 : 0; });
      },
      [](void* self, int32_t queue, const spw_copy* copy, spw_error* error) {
        return guard(error, [&] { of(self).copy(queue, read_sized(copy)); });
      },
      [](void* self, const spw_operation* operation, spw_error* error) {
        return guard(error, [&] { of(self).check(*operation); });
      },
      [](void* self, const spw_operation* operation) { return of(self).scratch_bytes(*operation); },
      [](void* self, uint64_t tokens, uint64_t columns, uint64_t weight_types) {
        return of(self).packed_bytes(tokens, columns, weight_types);
      },
      [](void* self, const spw_run* run, spw_error* error) {
        return guard(error, [&] { of(self).run(read_sized(run)); });
      }};
  return std::string_view(id) == SPW_KERNELS_INTERFACE ? &table : nullptr;
}

}  // namespace spw
