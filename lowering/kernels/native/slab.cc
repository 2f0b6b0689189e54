// Memory for the arrays that only kernels touch (slab.py), which is kept from one run to the next.
//
// It is kept only while runs follow each other closely, as in a training loop. A lone run gives its
// slab back to the system at once, and a thread gives back the others once they lie idle.
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>

#include <cstdint>
#include <utility>

#include "call.h"

namespace plax {
namespace {

constexpr int64_t kIdleNanoseconds = 250'000'000;

// What stands in a slab before its arrays.
struct alignas(64) Slab {
  int64_t bytes;
  bool is_kept;
  int64_t idle_since;
  Slab* next;

  void unmap() { munmap(this, sizeof(Slab) + bytes); }
};

// All that follows is guarded by the mutex. There is an idle slab for each run that was under way.
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Slab* idle = nullptr;
int64_t last_return = -kIdleNanoseconds;
bool is_watched = false;

struct Locked {
  Locked() { pthread_mutex_lock(&mutex); }
  ~Locked() { pthread_mutex_unlock(&mutex); }
};

// Give back the slabs that have been idle for long, and say whether any is left.
bool unmap_idle() {
  const Locked locked;
  for (Slab** link = &idle; *link != nullptr;) {
    if (nanoseconds() - (*link)->idle_since < kIdleNanoseconds) {
      link = &(*link)->next;
    } else {
      std::exchange(*link, (*link)->next)->unmap();
    }
  }
  return is_watched = idle != nullptr;
}

void* watch(void*) {
  constexpr timespec kPause{0, kIdleNanoseconds / 2};
  do nanosleep(&kPause, nullptr);
  while (unmap_idle());
  return nullptr;
}

Slab* map(int64_t bytes) {
  const int64_t size = sizeof(Slab) + bytes;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
#if defined(MADV_HUGEPAGE)
  madvise(memory, size, MADV_HUGEPAGE);
#endif
  auto* slab = static_cast<Slab*>(memory);
  slab->bytes = bytes;
  return slab;
}

void take_slab(Call& call) {
  const int64_t bytes = call.plan().number();
  const Locked locked;
  Slab* slab = idle == nullptr ? nullptr : std::exchange(idle, idle->next);
  if (slab != nullptr && slab->bytes < bytes) std::exchange(slab, nullptr)->unmap();
  if (slab == nullptr && (slab = map(bytes)) == nullptr) return call.fail_for_memory();
  slab->is_kept = nanoseconds() - last_return < kIdleNanoseconds;
  // One that is far too large is kept no longer than it would have been if it had lain idle.
  if (slab->bytes <= 4 * bytes) slab->idle_since = 0;
  *static_cast<void**>(call.array(0)) = slab + 1;
}

void return_slab(Call& call) {
  Slab* slab = *static_cast<Slab**>(call.array(0)) - 1;
  const Locked locked;
  last_return = nanoseconds();
  if (slab->idle_since == 0) slab->idle_since = last_return;
  if (pthread_t thread; slab->is_kept && !is_watched) {
    is_watched = pthread_create(&thread, nullptr, watch, nullptr) == 0;
    if (is_watched) pthread_detach(thread);
  }
  if (!slab->is_kept || !is_watched || last_return - slab->idle_since >= kIdleNanoseconds) {
    return slab->unmap();
  }
  slab->next = std::exchange(idle, slab);
}

}  // namespace
}  // namespace plax

PLAX_KERNEL(take_slab)
PLAX_KERNEL(return_slab)
