// Packs constant quantised weights when the module loads. A workgroup packs one panel.
#include "quantised_packing.h"

void KERNEL_NAME(const uint8_t *codes, size_t codes_offset, const uint8_t *scales,
                 size_t scales_offset, const uint8_t *zeros, size_t zeros_offset, uint8_t *packed,
                 size_t packed_offset, size_t workgroup) {
  quantised_panel_t *panels = (quantised_panel_t *)(packed + packed_offset);
  pack_panel(&panels[workgroup], STORED_WEIGHTS, workgroup * LANES, 0, CHUNKS);
}
