"""Options as flags of the command line, for programs that parse theirs with absl."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any


def _parsed(text: Any) -> Any:
    return int(text) if str(text).isdecimal() else text


def define_flags(values: Mapping[str, Any], update: Callable[[str, Any], None]) -> None:
    """Give absl a flag for each of the options in `values`, which calls `update` when parsed."""
    from absl import flags

    class Flag(flags.Flag):  # type: ignore[misc]
        def parse(self, argument: Any) -> None:
            super().parse(argument)
            update(self.name, _parsed(self.value) if isinstance(self.value, str) else self.value)

    for name, value in values.items():
        if name not in flags.FLAGS:
            is_switch = isinstance(value, bool) or "_enable_" in name or "_disable_" in name
            parser = flags.BooleanParser() if is_switch else flags.ArgumentParser()
            summary = "See plax.config.update."
            flags.DEFINE_flag(
                Flag(parser, flags.ArgumentSerializer(), name, None, summary, boolean=is_switch)
            )


def parse_flags(names: Iterable[str], arguments: Sequence[str]) -> None:
    """Parse the flags that have these `names`, and leave the program's own for it to parse."""
    from absl import flags

    ours = flags.FlagValues()
    for name in names:
        ours[name] = flags.FLAGS[name]
    ours(arguments, known_only=True)
    flags.FLAGS.mark_as_parsed()  # tests rely on this to read absl's defaults under pytest
