#include "vram_holder.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/units.hpp"
#include "plugin/kernel_set.hpp"
#include "plugin/plugin_loader.hpp"

namespace spillway::cli {

namespace {

struct HolderReport {
  spw_status status = SPW_OK;
  spw_error error{};
};

// Reports once, and then holds the memory until the other end is closed.
void hold_vram(const Pipeline& pipeline, uint64_t free_bytes, int socket) {
  HolderReport report;
  report.status = spw::guard(&report.error, [&] {
    const PluginLoader plugins(pipeline.plugin_paths);
    KernelSet device(plugins.create(instance_of(pipeline.device_kernels, 0)));
    const uint64_t now_free = device.describe().free_bytes;
    if (device.is_cpu())
      refuse("--leave-vram needs a GPU. Without one, --vram caps the device tier.");
    if (now_free < free_bytes) {
      refuse("--leave-vram asks for {}, and only {} are free.", binary_size(free_bytes),
             binary_size(now_free));
    }
    Region held(device, now_free - free_bytes);
    held.resize(now_free - free_bytes);
    send(socket, &report, sizeof report, 0);
    char nothing = 0;
    recv(socket, &nothing, 1, 0);
  });
  if (report.status != SPW_OK) send(socket, &report, sizeof report, 0);
}

}  // namespace

VramHolder::VramHolder(const Pipeline& pipeline, uint64_t free_bytes) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) == 0) child_ = fork();
  if (child_ < 0) fail("cannot start a process to hold VRAM: {}.", std::strerror(errno));
  if (child_ == 0) {
    close(sockets[0]);
    std::signal(SIGINT, SIG_IGN);
    hold_vram(pipeline, free_bytes, sockets[1]);
    _exit(0);
  }
  close(sockets[1]);
  socket_ = sockets[0];
  HolderReport report{SPW_FAILED, {"the process that was to hold VRAM has died."}};
  recv(socket_, &report, sizeof report, 0);
  if (report.status == SPW_OK) return;
  release();
  throw Failure(report.status, report.error.message);
}

void VramHolder::release() {
  close(socket_);
  waitpid(child_, nullptr, 0);
}

}  // namespace spillway::cli
