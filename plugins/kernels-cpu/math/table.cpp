#include "functions.hpp"

namespace cpu::ISA {

constinit const Math math{ISA_NAME, pack, project, store, attend, top_k, blend, mix, recur};

}  // namespace cpu::ISA
