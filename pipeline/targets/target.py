"""What a target is called, which options it takes and what it supports."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import ClassVar, final

from ..core.forms import FORM
from ..core.parameters import Parameter, Values, parse_values
from ..core.runtimes import RUNTIMES
from ..core.variants import BUILTIN, CUSTOM, OFF, ON, STANDARD_VARIANTS, Variant
from ..toolchain.context import Context
from ..toolchain.iree import bundled_toolchain
from ..workloads import Op, Workload
from .compiler import Compiler
from .runner import DeviceRunner


class Target(ABC):
    """Describes a device. Its `compiler` builds binaries for it, and its `runner` runs them."""

    name: str
    compiler: Compiler
    runner: DeviceRunner
    aliases: tuple[str, ...] = ()
    variants: ClassVar[tuple[Variant, ...]] = (OFF, BUILTIN, CUSTOM)
    takes_user_kernels: ClassVar[bool] = False
    # Of what cases may need.
    provides: ClassVar[frozenset[str]] = frozenset()
    # The first is the default.
    runtimes: ClassVar[tuple[str, ...]] = RUNTIMES
    # What a row's config may hold. A value that equals its default is left out of the row.
    options: tuple[Parameter, ...] = ()
    defaults: Values = MappingProxyType({})
    # A small case that `doctor` runs in each variant.
    smoke_case: str = "matmul M=40 N=40 K=40 dtype=f32"

    @abstractmethod
    def describe(self, context: Context) -> dict[str, str]:
        """Facts about the device, for `doctor`."""

    @property
    def device_name(self) -> str:
        """A simulated target has the same device name as its hardware."""
        return self.name

    @final
    def why_unsupported(self, op: str, variant: Variant, runtime: str) -> str:
        """Empty if the op is supported. Both a run and the coverage table ask this."""
        return self.why_op_unsupported(op, variant) or self.why_lacking(variant, runtime)

    def why_op_unsupported(self, op: str, variant: Variant) -> str:
        """Empty if nothing about this op keeps the target from taking it."""
        return ""

    def why_lacking(self, variant: Variant, runtime: str) -> str:
        """Empty if the target has this kind of variant and this runtime, whatever the op."""
        if variant.kernel and not self.takes_user_kernels:
            return f"{self.name} takes no kernel in C"
        if all(variant.role != each.role for each in self.variants):
            return f"{self.name} has no {variant.role} variant"
        return "" if runtime in self.runtimes else f"{self.name} has no {runtime} runtime"

    def resolve_variant(self, name: str) -> Variant:
        if name == ON:
            return CUSTOM if CUSTOM in self.variants else BUILTIN
        # Any other name is that of a user's kernel.
        return STANDARD_VARIANTS.get(name) or Variant(name, "custom")

    def selects(self, names: Sequence[str], variant: Variant) -> bool:
        """Whether a list of variants that a user wrote includes this one. Empty means all ours."""
        if not names:
            return variant.role != "baseline"
        return variant in map(self.resolve_variant, names)

    def named_runtime(self, runtime: str) -> str:
        """The runtime's name in labels and folders, which leave out the default."""
        return "" if runtime == self.runtimes[0] else runtime

    def parse_config(self, given: Iterable[tuple[str, object]]) -> Values:
        return parse_values(f"{self.name} option", given, (*self.options, FORM))

    def own_config(self, config: Values) -> Values:
        """The options that this target has, out of a config that several targets share."""
        names = {option.name for option in (*self.options, FORM)}
        return self.parse_config(item for item in config.items() if item[0] in names)

    def implied_config(self, op: Op, config: Values) -> Values:
        """Defaults that depend on the case, or on other options."""
        return {}

    def why_refused(self, op: Workload, variant: Variant, config: Values) -> str:
        """The rule that its sizes break, where that is known without compiling."""
        return ""

    def fitted(self, op: Workload, variant: Variant, config: Values) -> Workload | None:
        """The op, or the nearest whose sizes the target takes. None if there is none."""
        return op

    def canonical_config(self, config: Values) -> Values:
        names = [option.name for option in (*self.options, FORM) if option.name in config]
        return {name: config[name] for name in names if config[name] != self.defaults.get(name)}

    def with_defaults(self, config: Values) -> Values:
        return {**self.defaults, **config}

    def context_for(self, context: Context) -> Context:
        """--iree-dir names a build for a real device, so a simulation ignores it."""
        toolchain = bundled_toolchain() if self.runner.is_simulated else context.toolchain
        settings = replace(context.settings, cache=self.runner.cache_mode(context.settings))
        return replace(context, settings=settings, toolchain=toolchain)
