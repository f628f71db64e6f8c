#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/cpu/routine.h"

namespace tenon::cpu {

std::unique_ptr<Workbench> make_workbench(Setting setting);

}  // namespace tenon::cpu
