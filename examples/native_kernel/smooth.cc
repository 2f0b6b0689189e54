// An exponential moving average along the last axis: y[i] = x[i] + decay * y[i - 1].

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error Smooth(double decay, bool reverse, ffi::Buffer<ffi::F32> x,
                         ffi::ResultBuffer<ffi::F32> y) {
  if (x.dimensions().size() == 0) {
    return ffi::Error::InvalidArgument("smooth needs an axis to go along");
  }
  const size_t length = x.dimensions().back();
  for (size_t row = 0; row < x.element_count(); row += length) {
    float average = 0;
    for (size_t step = 0; step < length; ++step) {
      const size_t i = row + (reverse ? length - 1 - step : step);
      y->typed_data()[i] = average = x.typed_data()[i] + decay * average;
    }
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(smooth, Smooth,
                              ffi::Ffi::Bind()
                                  .Attr<double>("decay")
                                  .Attr<bool>("reverse")
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());
