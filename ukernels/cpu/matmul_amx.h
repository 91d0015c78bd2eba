// A tile of 32 x 32 sums in AMX's tile registers, for matmul_packed.c.
//
// Registers 0 to 3 hold the sums, 4 and 5 hold 16 steps of A, and 6 and 7 hold those of B. All have
// 16 rows of 64 bytes, so an edge tile is computed whole, and only its own part is stored.
#pragma once

_Static_assert(TILE_M == 32 && TILE_N == 32 && LANES == 16 && SLIVER_STEP_STRIDE == 1 && !A_IN_PLACE,
               "the plan chose the wrong blocking");

#ifdef __AMX_INT8__
#define LOAD_TILE(tile, source, stride) \
  __asm__ volatile("tileloadd (%0,%1), %%tmm" #tile ::"r"(source), "r"((size_t)4 * (stride)) : "memory")
#define STORE_TILE(tile, target, stride) \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" ::"r"(target), "r"((size_t)4 * (stride)) : "memory")
#if BF16_PAIRS
#define MULTIPLY_TILES(sums, a, b) __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums)
#else
#define MULTIPLY_TILES(sums, a, b) __asm__ volatile("tdpbsud %tmm" #b ", %tmm" #a ", %tmm" #sums)
#endif
#define TILE_REGISTERS

// Linux lets a process use the registers only once it has asked, with arch_prctl.
INLINE void claim_tiles(void) {
  static int is_permitted;
  if (!__atomic_load_n(&is_permitted, __ATOMIC_ACQUIRE)) {
    long call = 158, request_permission = 0x1023, tile_data = 18;
    __asm__ volatile("syscall" : "+a"(call) : "D"(request_permission), "S"(tile_data) : "rcx", "r11", "memory");
    __atomic_store_n(&is_permitted, 1, __ATOMIC_RELEASE);
  }
  static const struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }
#else
// Emulates the instructions, for testing on a CPU without them.
#define TILE_REGISTERS vector_t registers[8][16];
#define LOAD_TILE(tile, source, stride) \
  for (size_t row = 0; row < 16; ++row) registers[tile][row] = load((source) + row * (stride))
#define STORE_TILE(tile, target, stride) \
  for (size_t row = 0; row < 16; ++row) store((target) + row * (stride), registers[tile][row])
#define MULTIPLY_TILES(sums, a, b)                                                         \
  NO_UNROLL for (size_t i = 0; i < 16 * 16; ++i)                                           \
    registers[sums][i / 16] = multiply_add(registers[sums][i / 16],                        \
                                           broadcast(registers[a][i / 16][i % 16]), registers[b][i % 16])
INLINE void claim_tiles(void) {}
INLINE void release_tiles(void) {}
#endif

INLINE void multiply_tile(const lane_t *restrict sliver, const panel_t *restrict panel,
                          ahead_t ahead, cursor_t c, cursor_t next_c, size_t rows, size_t columns,
                          size_t k) {
  TILE_REGISTERS
  _Alignas(CACHE_LINE) lane_t sums[TILE_M][TILE_N];
  NO_UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      store(&sums[m][n], load_sums(advance(c, m, n), columns - n, k));
  LOAD_TILE(0, &sums[0][0], TILE_N);
  LOAD_TILE(1, &sums[0][16], TILE_N);
  LOAD_TILE(2, &sums[16][0], TILE_N);
  LOAD_TILE(3, &sums[16][16], TILE_N);
  NO_UNROLL for (size_t step = 0; step < STEPS_FROM(k); step += PART_STEPS) {
    prefetch_in_part(ahead, step / PART_STEPS);
    prefetch_tile(next_c, k, step / PART_STEPS);
    LOAD_TILE(4, sliver + step, SLIVER_ROW_STRIDE);
    LOAD_TILE(6, panel + step * TILE_N, TILE_N);
    MULTIPLY_TILES(0, 4, 6);
    LOAD_TILE(7, panel + step * TILE_N + 16, TILE_N);
    MULTIPLY_TILES(1, 4, 7);
    LOAD_TILE(5, sliver + 16 * SLIVER_ROW_STRIDE + step, SLIVER_ROW_STRIDE);
    MULTIPLY_TILES(2, 5, 6);
    MULTIPLY_TILES(3, 5, 7);
  }
  STORE_TILE(0, &sums[0][0], TILE_N);
  STORE_TILE(1, &sums[0][16], TILE_N);
  STORE_TILE(2, &sums[16][0], TILE_N);
  STORE_TILE(3, &sums[16][16], TILE_N);
  NO_UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      store_sums(advance(c, m, n), load(&sums[m][n]), columns - n, k);
}
