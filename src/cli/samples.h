// The files that a reduced precision is calibrated and checked on.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tenon/tenon.h"

namespace tenon::cli {

/// Each `.npy` file in the folder is a sample of the model's only input, and each folder in it a
/// sample with a `NAME.npy` for each input. `inputs` is asked only for the former.
std::vector<NamedTensors> load_samples(const std::filesystem::path& folder,
                                       const std::function<std::vector<TensorInfo>()>& inputs);

Calibration load_calibration(const std::filesystem::path& path);

}  // namespace tenon::cli
