// cuBLASLt's matrices are column-major, so it is asked for the transposed result: the filter is its
// first factor, and the image its second.
#include "backends/cuda/library.h"

namespace tenon::cuda {
namespace {

// The library's enumerators.
constexpr int real_32 = 0;
constexpr int real_16 = 2;
constexpr int real_16_bf = 14;
constexpr int compute_in_32 = 68;
constexpr int layout_batch_count = 5;
constexpr int layout_batch_stride = 6;
constexpr int product_transposes_first = 3;
constexpr int product_epilogue = 7;
constexpr int product_bias = 8;
constexpr std::uint32_t epilogue_bias = 4;
constexpr int prefer_scratch_bytes = 1;
constexpr int prefer_reductions = 3;
constexpr std::array prefer_alignments{5, 6, 7, 8};
constexpr std::uint32_t reduce_in_compute_type = 2;

/// cublasLtMatmulHeuristicResult_t
struct Suggestion {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t scratch_bytes;
  Status state;
  float waves;
  std::array<int, 4> reserved;
};

struct Cublas {
  using Set = Status (*)(Handle, int, const void*, std::size_t);
  using Destroy = Status (*)(Handle);

  SharedLibrary library{
      {"libcublasLt.so.13", "libcublasLt.so.12", "/usr/local/cuda/lib64/libcublasLt.so"},
      Error("cuBLASLt is not installed")};
  // clang-format off
  Status (*create)(Handle*) = library["cublasLtCreate"];
  Status (*create_layout)(Handle*, int, std::uint64_t, std::uint64_t, std::int64_t) = library["cublasLtMatrixLayoutCreate"];
  Set set_layout = library["cublasLtMatrixLayoutSetAttribute"];
  Destroy destroy_layout = library["cublasLtMatrixLayoutDestroy"];
  Status (*create_product)(Handle*, int, int) = library["cublasLtMatmulDescCreate"];
  Set set_product = library["cublasLtMatmulDescSetAttribute"];
  Destroy destroy_product = library["cublasLtMatmulDescDestroy"];
  Status (*create_preference)(Handle*) = library["cublasLtMatmulPreferenceCreate"];
  Set set_preference = library["cublasLtMatmulPreferenceSetAttribute"];
  Destroy destroy_preference = library["cublasLtMatmulPreferenceDestroy"];
  Status (*suggest)(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Suggestion*, int*) = library["cublasLtMatmulAlgoGetHeuristic"];
  Status (*multiply)(Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, const void*, Handle, void*, Handle, const void*, void*, std::size_t, Handle) = library["cublasLtMatmul"];
  // clang-format on
};

const Cublas& cublas() {
  static const Cublas api;
  return api;
}

void require_cublas(Status status) {
  if (status != 0) {
    throw error("cuBLASLt refuses a product, with status {}", status);
  }
}

template <typename T>
void set(Cublas::Set setter, const Resource& object, int attribute, T value) {
  require_cublas(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof value));
}

class CublasCall : public LibraryCall {
 public:
  CublasCall(const Device& device, const LibraryProduct& product, int rank)
      : product_(product),
        handle_(handle_for(device)),
        filter_(product.filter_is_transposed
                    ? layout(product.depth, product.columns, product.filter)
                    : layout(product.columns, product.depth, product.filter)),
        image_(layout(product.depth, product.rows, product.image)),
        result_(layout(product.columns, product.rows, product.result)),
        chosen_(suggestion(rank)) {}

  std::size_t scratch_bytes() const override { return chosen_.scratch_bytes; }

  void enqueue(const LibraryOperands& operands, void* scratch, Handle stream) const override {
    const LibraryEpilogue& epilogue = product_.epilogue;
    const float residual_share = epilogue.adds_residual ? 1 : 0;
    require_cublas(cublas().multiply(handle_, description(operands.bias).get(), &epilogue.scale,
                                     operands.filter, filter_.get(), operands.image, image_.get(),
                                     &residual_share,
                                     epilogue.adds_residual ? operands.residual : operands.result,
                                     result_.get(), operands.result, result_.get(),
                                     &chosen_.algorithm, scratch, chosen_.scratch_bytes, stream));
  }

 private:
  static Handle handle_for(const Device& device) {
    static LibraryHandles handles;
    return handles.of(device, [] {
      Handle handle = nullptr;
      require_cublas(cublas().create(&handle));
      return handle;
    });
  }

  Resource layout(int64_t length, int64_t count, MatrixStrides strides) const {
    const int narrow_type = product_.element == DataType::f16 ? real_16 : real_16_bf;
    const int type = product_.element == DataType::f32 ? real_32 : narrow_type;
    Handle handle = nullptr;
    require_cublas(cublas().create_layout(&handle, type, length, count, strides.row));
    Resource made(handle, cublas().destroy_layout);
    set(cublas().set_layout, made, layout_batch_count, static_cast<int>(product_.groups));
    set(cublas().set_layout, made, layout_batch_stride, strides.group);
    return made;
  }

  Resource description(void* bias) const {
    Handle handle = nullptr;
    require_cublas(cublas().create_product(&handle, compute_in_32, real_32));
    Resource made(handle, cublas().destroy_product);
    set(cublas().set_product, made, product_transposes_first,
        static_cast<int>(product_.filter_is_transposed));
    if (product_.epilogue.adds_bias) {
      set(cublas().set_product, made, product_epilogue, epilogue_bias);
      set(cublas().set_product, made, product_bias, bias);
    }
    return made;
  }

  Suggestion suggestion(int rank) const {
    Handle handle = nullptr;
    require_cublas(cublas().create_preference(&handle));
    const Resource preference(handle, cublas().destroy_preference);
    set(cublas().set_preference, preference, prefer_scratch_bytes, max_library_scratch);
    // Partial sums must meet in FP32, and in a fixed order.
    set(cublas().set_preference, preference, prefer_reductions, reduce_in_compute_type);
    for (const int operand : prefer_alignments) {
      set(cublas().set_preference, preference, operand, std::uint32_t{16});
    }
    std::vector<Suggestion> suggestions(rank + 1);
    int count = 0;
    require_cublas(cublas().suggest(handle_, description(nullptr).get(), filter_.get(),
                                    image_.get(), result_.get(), result_.get(), handle, rank + 1,
                                    suggestions.data(), &count));
    if (count <= rank) {
      throw error("cuBLASLt has only {} algorithms for a product", count);
    }
    require_cublas(suggestions[rank].state);
    return suggestions[rank];
  }

  LibraryProduct product_;
  Handle handle_;
  Resource filter_;
  Resource image_;
  Resource result_;
  Suggestion chosen_;
};

}  // namespace

std::shared_ptr<const LibraryCall> plan_with_cublas(const Device& device,
                                                    const LibraryProduct& product, int rank) {
  return std::make_shared<const CublasCall>(device, product, rank);
}

}  // namespace tenon::cuda
