#include "backends/cuda/library.h"

namespace tenon::cuda {
namespace {

// The library's enumerators.
constexpr int data_float = 0;
constexpr int data_half = 2;
constexpr int channels_last = 1;
constexpr int cross_correlation = 1;
constexpr int tensor_core_math = 1;
/// Forbids TF32.
constexpr int plain_math = 3;
constexpr int identity = 5;
constexpr int propagate_nan = 1;
/// A plain sum in a fixed order, and the one algorithm that adds a bias without an activation.
constexpr int implicit_precomputed_product = 1;

struct Cudnn {
  using Create = Status (*)(Handle*);
  using Destroy = Status (*)(Handle);

  SharedLibrary library{{"libcudnn.so.9", "/usr/local/cuda/lib64/libcudnn.so.9"},
                        Error("cuDNN 9 is not installed")};
  // clang-format off
  Create create = library["cudnnCreate"];
  Status (*set_stream)(Handle, Handle) = library["cudnnSetStream"];
  Create create_tensor = library["cudnnCreateTensorDescriptor"];
  Status (*set_tensor)(Handle, int, int, int, int, int, int, int, int, int) = library["cudnnSetTensor4dDescriptorEx"];
  Destroy destroy_tensor = library["cudnnDestroyTensorDescriptor"];
  Create create_filter = library["cudnnCreateFilterDescriptor"];
  Status (*set_filter)(Handle, int, int, int, int, int, int) = library["cudnnSetFilter4dDescriptor"];
  Destroy destroy_filter = library["cudnnDestroyFilterDescriptor"];
  Create create_window = library["cudnnCreateConvolutionDescriptor"];
  Status (*set_window)(Handle, int, int, int, int, int, int, int, int) = library["cudnnSetConvolution2dDescriptor"];
  Status (*set_math)(Handle, int) = library["cudnnSetConvolutionMathType"];
  Destroy destroy_window = library["cudnnDestroyConvolutionDescriptor"];
  Create create_activation = library["cudnnCreateActivationDescriptor"];
  Status (*set_activation)(Handle, int, int, double) = library["cudnnSetActivationDescriptor"];
  Destroy destroy_activation = library["cudnnDestroyActivationDescriptor"];
  Status (*scratch_bytes)(Handle, Handle, Handle, Handle, Handle, int, std::size_t*) = library["cudnnGetConvolutionForwardWorkspaceSize"];
  Status (*convolve)(Handle, const void*, Handle, const void*, Handle, const void*, Handle, int, void*, std::size_t, const void*, Handle, const void*, Handle, const void*, Handle, Handle, void*) = library["cudnnConvolutionBiasActivationForward"];
  // clang-format on
};

const Cudnn& cudnn() {
  static const Cudnn api;
  return api;
}

void require_cudnn(Status status) {
  if (status != 0) {
    throw error("cuDNN refuses a convolution, with status {}", status);
  }
}

Resource make(Cudnn::Create create, Cudnn::Destroy destroy) {
  Handle handle = nullptr;
  require_cudnn(create(&handle));
  return {handle, destroy};
}

int narrow(int64_t value) {
  if (value > std::numeric_limits<int>::max()) {
    throw error("a convolution is too large for cuDNN");
  }
  return static_cast<int>(value);
}

class CudnnCall : public LibraryCall {
 public:
  CudnnCall(const Device& device, const LibraryConvolution& convolution)
      : epilogue_(convolution.epilogue),
        type_(convolution.element == DataType::f16 ? data_half : data_float),
        handle_(handle_for(device)) {
    const Contraction& problem = convolution.problem;
    const SweepAxis& y = problem.sweep.axes[1];
    const SweepAxis& x = problem.sweep.axes[2];
    const int64_t images = problem.sweep.images;
    const int64_t pixel = convolution.result_stride;
    image_ = tensor({images, problem.channels, y.input, x.input}, convolution.image_strides);
    result_ = tensor({images, problem.features, y.output, x.output},
                     {y.output * x.output * pixel, x.output * pixel, pixel});
    bias_ =
        tensor({1, problem.features, 1, 1}, {problem.features, problem.features, problem.features});
    require_cudnn(cudnn().set_filter(filter_.get(), type_, channels_last, narrow(problem.features),
                                     narrow(problem.channels), narrow(y.size), narrow(x.size)));
    require_cudnn(cudnn().set_window(window_.get(), narrow(y.padding), narrow(x.padding),
                                     narrow(y.stride), narrow(x.stride), narrow(y.dilation),
                                     narrow(x.dilation), cross_correlation, data_float));
    require_cudnn(
        cudnn().set_math(window_.get(), type_ == data_half ? tensor_core_math : plain_math));
    require_cudnn(cudnn().set_activation(activation_.get(), identity, propagate_nan, 0));
    require_cudnn(cudnn().scratch_bytes(handle_, image_.get(), filter_.get(), window_.get(),
                                        result_.get(), implicit_precomputed_product,
                                        &scratch_bytes_));
    if (scratch_bytes_ > max_library_scratch) {
      throw error("cuDNN wants {} bytes of scratch memory", scratch_bytes_);
    }
  }

  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  void enqueue(const LibraryOperands& operands, void* scratch, Handle stream) const override {
    // The stream is a setting of the handle, which all calls share.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    require_cudnn(cudnn().set_stream(handle_, stream));
    const float residual_share = epilogue_.adds_residual ? 1 : 0;
    const Status status = cudnn().convolve(
        handle_, &epilogue_.scale, image_.get(), operands.image, filter_.get(), operands.filter,
        window_.get(), implicit_precomputed_product, scratch, scratch_bytes_, &residual_share,
        result_.get(), epilogue_.adds_residual ? operands.residual : operands.result, bias_.get(),
        operands.bias, activation_.get(), result_.get(), operands.result);
    require_cudnn(status);
  }

 private:
  static Handle handle_for(const Device& device) {
    static LibraryHandles handles;
    return handles.of(device, [] {
      Handle handle = nullptr;
      require_cudnn(cudnn().create(&handle));
      return handle;
    });
  }

  /// `extents` are those of the images, channels, lines and pixels.
  Resource tensor(const std::array<int64_t, 4>& extents,
                  const std::array<int64_t, 3>& strides) const {
    Resource made = make(cudnn().create_tensor, cudnn().destroy_tensor);
    require_cudnn(cudnn().set_tensor(made.get(), type_, narrow(extents[0]), narrow(extents[1]),
                                     narrow(extents[2]), narrow(extents[3]), narrow(strides[0]), 1,
                                     narrow(strides[1]), narrow(strides[2])));
    return made;
  }

  LibraryEpilogue epilogue_;
  int type_;
  Handle handle_;
  Resource image_;
  Resource result_;
  Resource bias_;
  Resource filter_ = make(cudnn().create_filter, cudnn().destroy_filter);
  Resource window_ = make(cudnn().create_window, cudnn().destroy_window);
  Resource activation_ = make(cudnn().create_activation, cudnn().destroy_activation);
  std::size_t scratch_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const LibraryCall> plan_with_cudnn(const Device& device,
                                                   const LibraryConvolution& convolution) {
  auto call = std::make_shared<const CudnnCall>(device, convolution);
  // Only a call shows whether cuDNN has a kernel. A recorded one touches none of its operands.
  constexpr std::size_t apart = 256;
  const Resource memory = device.allocate(5 * apart + call->scratch_bytes());
  const auto place = [&](std::size_t number) {
    return static_cast<std::byte*>(memory.get()) + number * apart;
  };
  capture(device, *call, {place(0), place(1), place(2), place(3), place(4)}, place(5));
  return call;
}

}  // namespace tenon::cuda
