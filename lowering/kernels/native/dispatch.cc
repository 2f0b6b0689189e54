// A jitted function's call with one known signature: check the arguments, start the program, and
// wrap its results. `plax/_transforms/jit/specialize.py` makes the plan, and explains its fields.

#include <cstdint>
#include <span>

#include "python.h"

namespace plax {
namespace {

// In the order of `_Plan`.
enum Field {
  kOtherwise,
  kConditions,
  kPositional,
  kKeywords,
  kLeaves,
  kInputs,
  kSend,
  kPrepare,
  kExecute,
  kConsume,
  kHandlers,
  kReport,
  kFinish,
  kResults,
  kRebuild,
  kNextVersion,
  kSlots,
};

// Where an `Array` has each attribute, in bytes from its start. As `_slot_offsets` lists them.
struct Slots {
  int64_t buffer, run, version, first_version;
  int64_t signature[3];
  int64_t other_count;

  std::span<const int64_t> others() const {
    return {&other_count + 1, static_cast<size_t>(other_count)};
  }
};

PyObject*& slot(PyObject* array, int64_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(array) + offset);
}

class Call {
 public:
  explicit Call(PyObject* plan)
      : plan_(plan),
        slots_(*reinterpret_cast<const Slots*>(PyBytes_AsString(field(kSlots)))),
        leaf_count_(PyTuple_Size(field(kLeaves))),
        leaves_(PyList_New(leaf_count_)),
        inputs_(PyList_GetSlice(field(kInputs), 0, PTRDIFF_MAX)) {}

  // Whether the plan holds for these arguments. If not, an exception may have been raised.
  bool accepts(PyObject* args, PyObject* kwargs) {
    if (!leaves_ || !inputs_ || !conditions_hold() || !take_arguments(args, kwargs)) return false;
    return is_none(field(kPrepare)) || invoke(field(kPrepare), leaves_, inputs_) == &_Py_TrueStruct;
  }

  PyObject* run() {
    const Owned results = execute();
    if (!results) return invoke(field(kReport), leaves_, take_exception()).release();
    if (!is_none(field(kFinish)) && !invoke(field(kFinish), leaves_, results)) return nullptr;
    if (!wrap(results)) return nullptr;
    if (is_none(field(kRebuild))) return new_reference(PyList_GetItem(results, 0));
    return invoke(field(kRebuild), results).release();
  }

 private:
  PyObject* field(Field name) const { return PyTuple_GetItem(plan_, name); }

  bool conditions_hold() const {
    PyObject* conditions = field(kConditions);
    for (ptrdiff_t i = 0, count = PyTuple_Size(conditions); i < count; ++i) {
      PyObject* condition = PyTuple_GetItem(conditions, i);
      const Owned answer = invoke(PyTuple_GetItem(condition, 0));
      if (!answer || PyObject_RichCompareBool(answer, PyTuple_GetItem(condition, 1), kEqual) != 1) {
        return false;
      }
    }
    return true;
  }

  bool take_arguments(PyObject* args, PyObject* kwargs) {
    PyObject *positional = field(kPositional), *keywords = field(kKeywords);
    const ptrdiff_t arg_count = PyTuple_Size(positional), keyword_count = PyTuple_Size(keywords);
    if (PyTuple_Size(args) != arg_count || (kwargs ? PyDict_Size(kwargs) : 0) != keyword_count) {
      return false;
    }
    for (ptrdiff_t i = 0; i < arg_count; ++i) {
      if (!take_argument(PyTuple_GetItem(args, i), PyTuple_GetItem(positional, i))) return false;
    }
    for (ptrdiff_t i = 0; i < keyword_count; ++i) {
      PyObject* keyword = PyTuple_GetItem(keywords, i);
      PyObject* value = PyDict_GetItemWithError(kwargs, PyTuple_GetItem(keyword, 0));
      if (!value || !take_argument(value, PyTuple_GetItem(keyword, 1))) return false;
    }
    return taken_ == leaf_count_;
  }

  // `parameter` is None for a leaf, and otherwise a `_Parameter`.
  bool take_argument(PyObject* value, PyObject* parameter) {
    if (is_none(parameter)) return take_leaf(value);
    if (value == PyTuple_GetItem(parameter, 0)) return true;
    const Owned leaves = invoke(PyTuple_GetItem(parameter, 1), value);
    if (!leaves || is_none(leaves)) return false;
    for (ptrdiff_t i = 0, count = PyList_Size(leaves); i < count; ++i) {
      if (!take_leaf(PyList_GetItem(leaves, i))) return false;
    }
    return true;
  }

  bool take_leaf(PyObject* leaf) {
    const ptrdiff_t position = taken_++;
    PyObject* expected = PyTuple_GetItem(field(kLeaves), position);
    if (!expected) return false;
    PyList_SetItem(leaves_, position, new_reference(leaf));
    // A leaf that is no `Array` has its class for a pattern, and its buffer among the inputs.
    if (!is_none(PyList_GetItem(inputs_, position))) return leaf->type == expected;
    if (leaf->type != expected->type) return false;
    for (const int64_t offset : slots_.signature) {
      if (slot(leaf, offset) != slot(expected, offset)) return false;
    }
    PyObject* own = slot(leaf, slots_.buffer);
    PyObject* buffer = is_none(own) ? invoke(field(kSend), leaf).release() : new_reference(own);
    return buffer && PyList_SetItem(inputs_, position, buffer) == 0;
  }

  Owned execute() const {
    const Owned started = invoke(field(kExecute), inputs_);
    return started ? invoke_method(started, field(kConsume), field(kHandlers)) : Owned(nullptr);
  }

  // Replaces each buffer of the list by an `Array`, as `from_buffers` does.
  bool wrap(PyObject* results) const {
    PyObject *patterns = field(kResults), *next_version = field(kNextVersion);
    const Owned run = invoke(next_version);
    if (!run) return false;
    for (ptrdiff_t i = 0, count = PyTuple_Size(patterns); i < count; ++i) {
      PyObject* pattern = PyTuple_GetItem(patterns, i);
      const Owned version = invoke(next_version);
      PyObject* array = version ? PyType_GenericAlloc(pattern->type, 0) : nullptr;
      if (!array) return false;
      const auto set = [&](int64_t offset, PyObject* x) { slot(array, offset) = new_reference(x); };
      set(slots_.buffer, PyList_GetItem(results, i));
      set(slots_.run, run);
      set(slots_.version, version);
      set(slots_.first_version, version);
      for (const int64_t offset : slots_.signature) set(offset, slot(pattern, offset));
      for (const int64_t offset : slots_.others()) set(offset, slot(pattern, offset));
      PyList_SetItem(results, i, array);
    }
    return true;
  }

  PyObject* const plan_;
  const Slots& slots_;
  const ptrdiff_t leaf_count_;
  const Owned leaves_, inputs_;
  ptrdiff_t taken_ = 0;
};

PyObject* dispatch(PyObject* plan, PyObject* args, PyObject* kwargs) {
  if (Call call(plan); call.accepts(args, kwargs)) return call.run();
  // The slow path says what is wrong with an argument. Ctrl-C is no such error.
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return nullptr;
  PyErr_Clear();
  return PyObject_Call(PyTuple_GetItem(plan, kOtherwise), args, kwargs);
}

PyMethodDef definition = {"specialized_call", dispatch, kTakesArgsAndKwargs, nullptr};

}  // namespace

// The Python function that follows `plan`.
extern "C" __attribute__((visibility("default"))) PyObject* plax_specialize(PyObject* plan) {
  return PyCFunction_NewEx(&definition, plan, nullptr);
}

}  // namespace plax
