// model.safetensors: PyTorch's state dict, with all else that using it takes in the metadata.
#pragma once

#include <filesystem>

#include "data/dataset.hpp"
#include "model/model.hpp"
#include "storage/safetensors.hpp"

namespace tenon {

void write_model(const std::filesystem::path& file, Tensors weights, const Node& layers,
                 const Dataset& data);

// The weights in any safetensors file, which must be exactly the model's.
Tensors read_weights(const std::filesystem::path& file, const Model& model);

}  // namespace tenon
