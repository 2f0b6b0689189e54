// The part of CPython's stable ABI that dispatch.cc uses.
//
// It is declared here because a machine that builds plax may lack Python's headers. The symbols
// are weak so that a program without Python, such as the driver of the tests, can link the library.

#pragma once

#include <cstddef>
#include <utility>

#define PLAX_FROM_PYTHON extern "C" __attribute__((weak, visibility("default")))

struct PyObject {
  ptrdiff_t references;
  PyObject* type;
};

struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* args, PyObject* kwargs);
  int flags;
  const char* doc;
};

constexpr int kTakesArgsAndKwargs = 3;  // METH_VARARGS | METH_KEYWORDS
constexpr int kEqual = 2;               // Py_EQ

PLAX_FROM_PYTHON PyObject _Py_NoneStruct;
PLAX_FROM_PYTHON PyObject _Py_TrueStruct;
PLAX_FROM_PYTHON PyObject* PyExc_Exception;

PLAX_FROM_PYTHON void Py_IncRef(PyObject*);
PLAX_FROM_PYTHON void Py_DecRef(PyObject*);

PLAX_FROM_PYTHON PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
PLAX_FROM_PYTHON PyObject* PyType_GenericAlloc(PyObject* type, ptrdiff_t items);
PLAX_FROM_PYTHON PyObject* PyObject_Call(PyObject* function, PyObject* args, PyObject* kwargs);
PLAX_FROM_PYTHON PyObject* PyObject_CallFunctionObjArgs(PyObject* function, ...);
PLAX_FROM_PYTHON PyObject* PyObject_CallMethodObjArgs(PyObject* object, PyObject* name, ...);
PLAX_FROM_PYTHON int PyObject_RichCompareBool(PyObject*, PyObject*, int comparison);

PLAX_FROM_PYTHON char* PyBytes_AsString(PyObject*);
PLAX_FROM_PYTHON ptrdiff_t PyDict_Size(PyObject*);
PLAX_FROM_PYTHON PyObject* PyDict_GetItemWithError(PyObject*, PyObject* key);
PLAX_FROM_PYTHON PyObject* PyList_New(ptrdiff_t size);
PLAX_FROM_PYTHON ptrdiff_t PyList_Size(PyObject*);
PLAX_FROM_PYTHON PyObject* PyList_GetItem(PyObject*, ptrdiff_t);
PLAX_FROM_PYTHON PyObject* PyList_GetSlice(PyObject*, ptrdiff_t start, ptrdiff_t stop);
PLAX_FROM_PYTHON int PyList_SetItem(PyObject*, ptrdiff_t, PyObject* stolen);
PLAX_FROM_PYTHON ptrdiff_t PyTuple_Size(PyObject*);
PLAX_FROM_PYTHON PyObject* PyTuple_GetItem(PyObject*, ptrdiff_t);

PLAX_FROM_PYTHON PyObject* PyErr_Occurred();
PLAX_FROM_PYTHON int PyErr_ExceptionMatches(PyObject* type);
PLAX_FROM_PYTHON void PyErr_Clear();
PLAX_FROM_PYTHON void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
PLAX_FROM_PYTHON void PyErr_NormalizeException(PyObject** type, PyObject** value,
                                               PyObject** traceback);

namespace plax {

inline bool is_none(PyObject* x) { return x == &_Py_NoneStruct; }

inline PyObject* new_reference(PyObject* x) {
  Py_IncRef(x);
  return x;
}

// Owns one reference, or holds null, which means that an exception has been raised.
class Owned {
 public:
  explicit Owned(PyObject* object) : object_(object) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { Py_DecRef(object_); }

  operator PyObject*() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_;
};

template <class... Arguments>
Owned invoke(PyObject* function, const Arguments&... arguments) {
  return Owned(
      PyObject_CallFunctionObjArgs(function, static_cast<PyObject*>(arguments)..., nullptr));
}

template <class... Arguments>
Owned invoke_method(PyObject* object, PyObject* name, const Arguments&... arguments) {
  return Owned(
      PyObject_CallMethodObjArgs(object, name, static_cast<PyObject*>(arguments)..., nullptr));
}

// The exception that has been raised, which is then no longer pending.
inline Owned take_exception() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Py_DecRef(type);
  Py_DecRef(traceback);
  return Owned(value);
}

}  // namespace plax
