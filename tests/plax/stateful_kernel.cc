// A kernel with state: it counts its calls, from a start that it is given when it is compiled.

#include <memory>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

struct Counter {
  static ffi::TypeId id;
  int32_t count;
};

ffi::TypeId Counter::id = {};

static ffi::ErrorOr<std::unique_ptr<Counter>> Start(int32_t start) {
  return std::make_unique<Counter>(Counter{start});
}

static ffi::Error Count(Counter* counter, int32_t, ffi::ResultBufferR0<ffi::S32> result) {
  result->typed_data()[0] = ++counter->count;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(instantiate, Start,
                              ffi::Ffi::BindInstantiate().Attr<int32_t>("start"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(execute, Count,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::State<Counter>>()
                                  .Attr<int32_t>("start")
                                  .Ret<ffi::BufferR0<ffi::S32>>());

extern "C" {
void* counter_id() { return &Counter::id; }

void* counter_info() {
  static XLA_FFI_TypeInfo info = ffi::MakeTypeInfo<Counter>();
  return &info;
}
}
