// Runs one matmul kernel with each buffer against unmapped pages, first at its end and then at
// its start, so that touching one byte outside it is a segfault. Like a kernel in IREE, it has
// no C library to link with.
//
// Reads WORKGROUPS and three sizes as 64-bit words, then A, B and the initial C. Writes C twice.
#include <stddef.h>

void kernel(const void *a, size_t a_offset, const void *b, size_t b_offset, void *c,
            size_t c_offset, const void *initial, size_t initial_offset, size_t workgroup);

#ifdef __x86_64__
enum { READ = 0, WRITE = 1, MMAP = 9, MPROTECT = 10, EXIT = 60 };
#define REGISTER(name, x86, arm) register long name __asm__(x86)
#define TRAP(...) __asm__ volatile("syscall" : __VA_ARGS__ : "rcx", "r11", "memory")
#define RESULT number
#define ENTRY __attribute__((force_align_arg_pointer))
#else
enum { READ = 63, WRITE = 64, MMAP = 222, MPROTECT = 226, EXIT = 93 };
#define REGISTER(name, x86, arm) register long name __asm__(arm)
#define TRAP(...) __asm__ volatile("svc 0" : __VA_ARGS__ : "memory")
#define RESULT first
#define ENTRY
#endif

enum { NO_ACCESS = 0, READABLE = 1, WRITABLE = 3, PRIVATE_ANONYMOUS = 0x22 };
// A multiple of every page size. The guard is wide so that a stray row cannot jump over it.
enum { PAGE = 1 << 16, GUARD = 1 << 22 };

// The last three arguments are those of an anonymous mmap, which the other calls ignore.
static long call(long which, long x, long y, long z) {
  REGISTER(number, "rax", "x8") = which;
  REGISTER(first, "rdi", "x0") = x;
  REGISTER(second, "rsi", "x1") = y;
  REGISTER(third, "rdx", "x2") = z;
  REGISTER(flags, "r10", "x3") = PRIVATE_ANONYMOUS;
  REGISTER(file, "r8", "x4") = -1;
  REGISTER(offset, "r9", "x5") = 0;
  TRAP("+r"(number), "+r"(first) : "r"(second), "r"(third), "r"(flags), "r"(file), "r"(offset));
  long result = RESULT;
  if (result < 0) call(EXIT, 3, 0, 0);
  return result;
}

static void transfer(long direction, void *data, size_t size) {
  for (size_t done = 0, step; done < size; done += step)
    if (!(step = call(direction, direction == WRITE, (long)data + done, size - done)))
      call(EXIT, 2, 0, 0);
}

static char *guarded_copy(const char *data, size_t size, int at_end, int access) {
  size_t span = (size + PAGE - 1) / PAGE * PAGE;
  long pages = call(MMAP, 0, span + 2 * GUARD, NO_ACCESS) + GUARD;
  call(MPROTECT, pages, span, WRITABLE);
  char *copy = (char *)pages + (at_end ? span - size : 0);
  for (size_t i = 0; i < size; ++i) copy[i] = data[i];
  call(MPROTECT, pages, span, access);
  return copy;
}

ENTRY void _start(void) {
  size_t workgroups, sizes[3];
  char *data[3];
  transfer(READ, &workgroups, sizeof workgroups);
  transfer(READ, sizes, sizeof sizes);
  for (int i = 0; i < 3; ++i)
    transfer(READ, data[i] = (char *)call(MMAP, 0, sizes[i], WRITABLE), sizes[i]);
  for (int at_end = 1; at_end >= 0; --at_end) {
    char *a = guarded_copy(data[0], sizes[0], at_end, READABLE);
    char *b = guarded_copy(data[1], sizes[1], at_end, READABLE);
    char *c = guarded_copy(data[2], sizes[2], at_end, WRITABLE);
    char *initial = guarded_copy(data[2], sizes[2], at_end, READABLE);
    for (size_t i = 0; i < sizes[2]; ++i) c[i] = -1;
    // IREE promises no order.
    for (size_t i = 0; i < workgroups; ++i)
      kernel(a, 0, b, 0, c, 0, initial, 0, at_end ? i : workgroups - 1 - i);
    transfer(WRITE, c, sizes[2]);
  }
  call(EXIT, 0, 0, 0);
}
