"""Makes a real binary that is slower by a chosen amount: the row's module, plus a busy dispatch."""

import re

_LANES = 128


def with_delay(source: str, steps: int) -> str:
    """Each of the lanes, which IREE shares among its threads, takes `steps` square roots."""
    delay = f"""
  %delay_seed = util.unfoldable_constant dense<1.0> : tensor<{_LANES}xf32>
  %delay_sums = linalg.generic {{
      indexing_maps = [affine_map<(lane) -> (lane)>], iterator_types = ["parallel"]}}
      outs(%delay_seed : tensor<{_LANES}xf32>) {{
  ^bb0(%delay_first: f32):
    %delay_0 = arith.constant 0 : index
    %delay_1 = arith.constant 1 : index
    %delay_steps = arith.constant {steps} : index
    %delay_last = scf.for %delay_step = %delay_0 to %delay_steps step %delay_1
        iter_args(%delay_x = %delay_first) -> f32 {{
      %delay_root = math.sqrt %delay_x : f32
      %delay_next = arith.addf %delay_root, %delay_first : f32
      scf.yield %delay_next : f32
    }}
    linalg.yield %delay_last : f32
  }} -> tensor<{_LANES}xf32>
  %delay_kept = util.optimization_barrier %delay_sums : tensor<{_LANES}xf32>
"""
    start = source.index("@main(")
    end = start + next(re.finditer(r"\n *(func\.|util\.)?return ", source[start:])).start()
    return source[:end] + delay + source[end:]
