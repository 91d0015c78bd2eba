// A task of a graph: the products of BATCH tiles of A and B, from tile `first` on.
//
// The generated source first defines a matmul kernel, KERNEL_NAME. With IN_PLACE, C holds all the
// graph's tiles, as A and B do. Otherwise C holds only the tiles of this task.
void TASK_NAME(const float *a, size_t a_offset, const float *b, size_t b_offset, size_t first,
               float *c, size_t c_offset, size_t workgroup) {
  size_t start = first * SIZE_M * SIZE_N;
  if (IN_PLACE) c_offset += start;
  KERNEL_NAME(a, a_offset + start, b, b_offset + start, c, c_offset, c, 0, workgroup, WORKGROUPS);
}
