#pragma once

#include <array>

#include "driver/drive_shard.hpp"
#include "driver/issuer.hpp"

namespace spw::nvme {

struct RetryPolicy {
  uint64_t timeout_ms = 0;  // without any completion, before the controller is reset
  uint64_t retries = 0;
};

// Cuts reads into requests for the pump, and deals with what goes wrong. Its shards are
// DriveShards.
class NvmeReader final : public Reader {
 public:
  NvmeReader(Host host, Controller& controller, std::unique_ptr<Issuer> issuer,
             RetryPolicy retry_policy);
  ~NvmeReader() override { drain(); }

  void submit(const spw_read& read, const Shard& shard) override;
  size_t poll(uint64_t timeout_ns, std::span<uint64_t> tags) override;
  void drain() noexcept override { settle(reads_); }

  // Reads one page from each offset into consecutive pages of mapped memory, and waits for them.
  // Outstanding reads go on.
  void read_pages(const DriveShard& shard, std::span<const uint64_t> offsets, std::byte* out);

 private:
  struct Job {
    ReadQueue* queue = nullptr;  // null while unused
    Piece piece;
    Request request{};
    uint64_t order = 0;
    uint64_t failures = 0;
  };

  // Does all that can be done now. Returns whether a command completed.
  bool turn() noexcept;
  void start_jobs(ReadQueue& queue);
  void post(const Job& job);
  void complete(Job& job, uint32_t status);
  void watch_for_a_stall();
  void recover(const std::string& cause);
  void abandon_the_drive(const std::string& cause) noexcept;
  // False, with its queue failed, when the job is not to be tried again.
  bool may_retry(Job& job, const std::string& cause, bool retryable);
  void release(Job& job);
  void settle(ReadQueue& queue) noexcept;
  std::vector<Job*> jobs_in_order();
  static std::string place_of(const Job& job);

  Host host_;
  Controller& controller_;
  Mailbox& mailbox_;
  std::unique_ptr<Issuer> issuer_;
  RetryPolicy retry_policy_;
  ReadQueue reads_;
  ReadQueue own_reads_;
  std::array<Job, most_requests> jobs_;
  std::vector<uint32_t> unused_;
  uint64_t started_ = 0;
  uint32_t collected_ = 0;
  uint64_t stalled_ns_ = 0;
  uint64_t last_turn_ns_ = 0;
  std::optional<std::string> lost_;  // why the drive can no longer be used
};

}  // namespace spw::nvme
