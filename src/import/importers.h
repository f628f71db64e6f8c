// The importers of each dialect, by op name. Each table has a file of its own.
#pragma once

#include "import/node_reader.h"

namespace tenon {

ImporterTable tensorflow_array_importers();
ImporterTable tensorflow_box_importers();
ImporterTable tensorflow_scatter_importers();
ImporterTable tensorflow_selection_importers();
ImporterTable tensorflow_cell_importers();
ImporterTable tensorflow_quantization_importers();
ImporterTable tensorflow_image_importers();
ImporterTable tensorflow_list_importers();
ImporterTable tensorflow_matrix_importers();
ImporterTable tensorflow_random_importers();
ImporterTable tensorflow_math_importers();
ImporterTable tensorflow_layer_importers();

ImporterTable onnx_array_importers();
ImporterTable onnx_math_importers();
ImporterTable onnx_layer_importers();
ImporterTable onnx_scatter_importers();
ImporterTable onnx_attention_importers();
ImporterTable onnx_normalization_importers();
ImporterTable onnx_quantization_importers();
ImporterTable onnx_sampling_importers();
ImporterTable onnx_signal_importers();
ImporterTable onnx_recurrent_importers();
ImporterTable onnx_loop_importers();

}  // namespace tenon
