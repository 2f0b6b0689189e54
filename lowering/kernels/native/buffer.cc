// A base class that makes a Python class a buffer by its method `__buffer__`, as Python itself does
// from 3.12 on.

#include "python.h"

// Only the start of the structure, as all the rest is filled in by another exporter.
struct Py_buffer {
  void* memory;
  PyObject* owner;
};

struct PyType_Slot {
  int slot;
  void* function;
};

struct PyType_Spec {
  const char* name;
  int object_size, item_size;
  unsigned flags;
  PyType_Slot* slots;
};

PLAX_FROM_PYTHON PyObject* PyType_FromSpec(PyType_Spec*);
PLAX_FROM_PYTHON PyObject* PyObject_CallMethod(PyObject*, const char* name, const char* types, ...);
PLAX_FROM_PYTHON int PyObject_GetBuffer(PyObject*, Py_buffer*, int flags);

namespace plax {
namespace {

constexpr int kGetBuffer = 1;              // Py_bf_getbuffer
constexpr unsigned kMayBeABase = 1 << 10;  // Py_TPFLAGS_BASETYPE

// The `memoryview` that the method gives becomes the owner, and so there is nothing to release.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->owner = nullptr;
  const Owned elements(PyObject_CallMethod(self, "__buffer__", "i", flags));
  return elements ? PyObject_GetBuffer(elements, view, flags) : -1;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) PyObject* plax_buffer_base() {
  PyType_Slot slots[] = {{kGetBuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
  PyType_Spec spec = {"plax.Buffer", sizeof(PyObject), 0, kMayBeABase, slots};
  return PyType_FromSpec(&spec);
}

}  // namespace plax
