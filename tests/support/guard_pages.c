// Runs one kernel with each buffer against unmapped pages, first at its end and then at its
// start, so that touching one byte outside it is a segfault. Like a kernel in IREE, it has no C
// library to link with. PARAMETERS and ARGUMENTS are the kernel's, up to its workgroup.
//
// Reads the numbers of workgroups and buffers as 64-bit words, then for each buffer its size,
// whether it is a result, and its bytes. Writes the results after each of the two runs.
#include <stddef.h>

void kernel(PARAMETERS, size_t workgroup, size_t workgroups);

enum { MAX_BUFFERS = 16 };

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
  size_t workgroups, count, sizes[MAX_BUFFERS], is_result[MAX_BUFFERS];
  char *data[MAX_BUFFERS], *buffers[MAX_BUFFERS];
  transfer(READ, &workgroups, sizeof workgroups);
  transfer(READ, &count, sizeof count);
  for (size_t i = 0; i < count; ++i) {
    transfer(READ, &sizes[i], sizeof *sizes);
    transfer(READ, &is_result[i], sizeof *is_result);
    transfer(READ, data[i] = (char *)call(MMAP, 0, sizes[i] + 1, WRITABLE), sizes[i]);
  }
  for (int at_end = 1; at_end >= 0; --at_end) {
    for (size_t i = 0; i < count; ++i)
      buffers[i] = guarded_copy(data[i], sizes[i], at_end, is_result[i] ? WRITABLE : READABLE);
    // IREE promises no order.
    for (size_t i = 0; i < workgroups; ++i)
      kernel(ARGUMENTS, at_end ? i : workgroups - 1 - i, workgroups);
    for (size_t i = 0; i < count; ++i)
      if (is_result[i]) transfer(WRITE, buffers[i], sizes[i]);
  }
  call(EXIT, 0, 0, 0);
}
