/* The boundary between Tenon and a plugin, in C. A plugin needs no link to Tenon.
 *
 * A function that returns a string returns null on success, and otherwise a message that stays
 * valid until the thread's next call of the plugin. What Tenon passes to a function is valid only
 * during that call. tenon/plugin.h wraps all this for C++. */
#pragma once

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises with any change to the layout or the meaning of these structs. */
#define TENON_PLUGIN_ABI_VERSION 1

enum TenonType {
  TENON_F16,
  TENON_BF16,
  TENON_F32,
  TENON_F64,
  TENON_I8,
  TENON_I16,
  TENON_I32,
  TENON_I64,
  TENON_U8,
  TENON_U16,
  TENON_U32,
  TENON_U64,
  TENON_BOOL
};

/* Dense and row-major, with the model author's axes, batch included. */
typedef struct TenonTensor {
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  void* data;
} TenonTensor;

enum TenonAttributeKind {
  /* In `integers`. */
  TENON_ATTRIBUTE_INTEGER,
  TENON_ATTRIBUTE_BOOL,
  TENON_ATTRIBUTE_TYPE,
  /* In `reals`. */
  TENON_ATTRIBUTE_REAL,
  /* In `tensors`: a string as a vector of TENON_U8, and a shape as a vector of TENON_I64, or as a
   * scalar if its rank is unknown. */
  TENON_ATTRIBUTE_STRING,
  TENON_ATTRIBUTE_SHAPE,
  TENON_ATTRIBUTE_TENSOR
};

/* One value, or a list of `count`. An empty list has no reliable kind. */
typedef struct TenonAttribute {
  const char* name;
  int32_t kind;
  int32_t is_list;
  int64_t count;
  const int64_t* integers;
  const double* reals;
  const TenonTensor* tensors;
} TenonAttribute;

/* An extent: the number `value` or, if it is symbolic, Tenon's handle for an expression. */
typedef struct TenonDim {
  int64_t value;
  int32_t is_symbolic;
} TenonDim;

typedef struct TenonTensorType {
  int32_t type;
  int32_t rank;
  const TenonDim* shape;
  /* The elements of an input that is a constant with at most 256 of them, or else null. */
  const void* constant;
} TenonTensorType;

/* Division and remainder round toward minus infinity. */
enum TenonDimOperation {
  TENON_DIM_ADD,
  TENON_DIM_SUBTRACT,
  TENON_DIM_MULTIPLY,
  TENON_DIM_DIVIDE,
  TENON_DIM_MODULO,
  TENON_DIM_MIN,
  TENON_DIM_MAX
};

/* One call of a shape function. Tenon notes any misuse, and reports it when the call returns. */
typedef struct TenonInference {
  const TenonTensorType* inputs;
  int32_t input_count;
  /* The first argument of the two functions. */
  void* host;
  TenonDim (*combine)(void* host, int32_t operation, TenonDim left, TenonDim right);
  void (*add_output)(void* host, const TenonTensorType* output);
} TenonInference;

typedef struct TenonCall {
  const TenonTensor* inputs;
  const TenonTensor* outputs;
  int32_t input_count;
  int32_t output_count;
  /* Scratch memory, aligned to 16 bytes, that keeps nothing from one call to the next. */
  void* workspace;
  /* For `run_cuda`, the cudaStream_t on which to queue the work. */
  void* stream;
} TenonCall;

typedef struct TenonPlugin {
  /* TENON_PLUGIN_ABI_VERSION. It stays first in every version. */
  int32_t abi_version;
  /* The op that it implements. Tenon copies both strings. */
  const char* name;
  const char* version;
  /* Given to `create`, and at last to `release`, which may be null. */
  void* user;
  void (*release)(void* user);

  /* Makes what stands for one node, when a model is imported or an engine is loaded. */
  const char* (*create)(void* user, const TenonAttribute* attributes, int32_t count,
                        void** instance);
  void (*destroy)(void* instance);
  /* Adds each output's type. It is called with symbolic extents, and with numbers before a run. */
  const char* (*infer)(void* instance, const TenonInference* inference);
  /* Null if it needs none. The call has shapes but no data. */
  const char* (*workspace_bytes)(void* instance, const TenonCall* call, int64_t* bytes);
  /* One of these may be null. Several threads may call them at once, on one instance. */
  const char* (*run_cpu)(void* instance, const TenonCall* call);
  const char* (*run_cuda)(void* instance, const TenonCall* call);
} TenonPlugin;

/* What a library exports: its plugins by number from 0, and then null. */
__attribute__((visibility("default"))) const TenonPlugin* tenon_get_plugin(int32_t number);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */
