"""Times each convolution of ResNet-50 and of whisper-tiny against PyTorch, untuned.

    .venv/bin/python benchmarks/conv_vs_pytorch.py [nhwc|nchw]

In nhwc, PyTorch runs in its channels-last format. Run nothing else meanwhile.
"""

import statistics
import sys
from collections.abc import Iterator

from passing_run import measured, rows_by_case

import ukbench
from ukbench.results.formatting import format_speedup, format_time


def layers() -> Iterator[str]:
    def square(side: int, channels: int, filters: int, taps: int, stride: int = 1) -> str:
        window = f"kernel={taps} stride={stride} padding={taps // 2}"
        return f"C={channels} H={side} W={side} F={filters} {window}"

    yield square(224, 3, 64, 7, 2)
    yield square(56, 64, 64, 1)
    for side, width in ((56, 64), (28, 128), (14, 256), (7, 512)):
        if width > 64:
            yield square(2 * side, 2 * width, width, 1)
            yield square(2 * side, width, width, 3, 2)
            yield square(2 * side, 2 * width, 4 * width, 1, 2)
        yield square(side, width, width, 3)
        yield square(side, width, 4 * width, 1)
        yield square(side, 4 * width, width, 1)
    yield "C=80 W=3000 F=384 kernel=3 padding=1"
    yield "C=384 W=3000 F=384 kernel=3 stride=2 padding=1"


def main() -> None:
    layout, ratios = [*sys.argv[1:], "nhwc"][0], []
    options = {"ukernels": "custom", "budget": 0.4, "check_runs": 2, "roofline": False}
    for layer in layers():
        ((custom, *peers),) = rows_by_case(f"conv {layer} bias=true layout={layout}", **options)
        speedup = min((measured(ukbench.speedup(custom, x)) for x in peers), key=lambda x: x.ratio)
        print(
            f"{layer}: {format_time(measured(custom.time_us))}, {format_speedup(speedup)}",
            flush=True,
        )
        ratios.append(speedup.ratio)
    print(f"mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
