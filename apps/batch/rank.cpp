#include "batch/rank.hpp"

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/machine.hpp"

namespace spillway {
namespace {

constexpr const char* visible_gpus_variable = "CUDA_VISIBLE_DEVICES";

struct Launcher {
  const char* index;
  const char* count;
  const char* local_index;
  const char* local_count;
};

// Inside an allocation, mpirun starts its daemons with srun, and ranks inherit their variables.
constexpr Launcher open_mpi = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                               "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"};
constexpr Launcher hydra = {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"};

std::optional<size_t> number_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  const char* end = value + std::string_view(value).size();
  size_t number = 0;
  const auto [stop, error] = std::from_chars(value, end, number);
  if (error != std::errc() || stop != end) refuse("{} is \"{}\", not a number.", name, value);
  return number;
}

std::vector<std::string> list_variable(const char* name) {
  const char* value = std::getenv(name);
  std::istringstream list(value == nullptr ? "" : value);
  std::vector<std::string> items;
  for (std::string item; std::getline(list, item, ',');) items.push_back(item);
  return items;
}

// "2(x3),1" is three nodes with two tasks each, then a node with one.
size_t slurm_local_count() {
  size_t node = number_variable("SLURM_NODEID").value_or(0);
  for (const std::string& item : list_variable("SLURM_STEP_TASKS_PER_NODE")) {
    size_t tasks = 1;
    size_t nodes = 1;
    std::sscanf(item.c_str(), "%zu(x%zu)", &tasks, &nodes);
    if (node < nodes) return tasks;
    node -= nodes;
  }
  return 1;
}

Rank launched_rank() {
  for (const auto& [index, count, local_index, local_count] : {open_mpi, hydra}) {
    // srun --mpi=pmi2 sets PMI_RANK too, but not the local ones.
    if (!number_variable(index) ||
        (!number_variable(local_index) && number_variable("SLURM_LOCALID")))
      continue;
    return {number_variable(index).value_or(0), number_variable(count).value_or(1),
            number_variable(local_index).value_or(0), number_variable(local_count).value_or(1)};
  }
  // An sbatch script has SLURM_PROCID and SLURM_NTASKS as well, though it runs only once.
  const auto count = number_variable("SLURM_STEP_NUM_TASKS");
  if (!count) return {};
  return {number_variable("SLURM_PROCID").value_or(0), *count,
          number_variable("SLURM_LOCALID").value_or(0), slurm_local_count()};
}

// As CUDA_VISIBLE_DEVICES would name them. A container holds nodes for its own GPUs alone.
std::vector<std::string> visible_gpus() {
  if (std::getenv(visible_gpus_variable) != nullptr) return list_variable(visible_gpus_variable);
  std::vector<std::string> gpus;
  for (const auto& entry : std::filesystem::directory_iterator("/dev")) {
    const std::string name = entry.path().filename();
    if (name.starts_with("nvidia") && std::isdigit(name[6]) != 0) {
      gpus.push_back(std::to_string(gpus.size()));
    }
  }
  return gpus;
}

}  // namespace

Rank find_rank() {
  const Rank rank = launched_rank();
  if (rank.index >= rank.count) {
    refuse("the launcher's variables make this rank {} of {}, which cannot be.", rank.index,
           rank.count);
  }
  return rank;
}

void take_share_of_machine(const Rank& rank, Pipeline& pipeline) {
  if (rank.count == 1) return;
  if (rank.local_count > 1 && !pipeline.ram) pipeline.ram = available_ram() / rank.local_count;
  const std::vector<std::string> gpus = visible_gpus();
  if (gpus.empty()) return;
  const std::string& gpu = gpus[rank.local_index % gpus.size()];
  setenv(visible_gpus_variable, gpu.c_str(), 1);
  // Slurm may have given each task a single GPU of its own, and calls every one of them 0.
  const bool shares = rank.local_index >= gpus.size() && std::getenv("SLURM_STEP_GPUS") == nullptr;
  if (shares && !pipeline.vram_of(0)) {
    warn("rank {} shares GPU {} with another. Divide its memory with --vram.", rank.index, gpu);
  } else {
    inform("Rank {} of {} takes GPU {}.", rank.index, rank.count, gpu);
  }
}

}  // namespace spillway
