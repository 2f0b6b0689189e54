"""The three forms in which a program comes: text, bytecode and a portable artifact."""

import io
import os
import re
import urllib.parse
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

from lowering.errors import StableHLOError
from lowering.importer.attributes import quantised
from lowering.importer.locations import error_at
from lowering.runtime.bindings.bytecode import as_text
from lowering.runtime.bindings.mlir import as_version, new_context, stablehlo_versions
from txpr.errors import ArgumentError

_MAGIC = b"ML\xefR"
_ARTIFACT = re.compile(rb"ML\xefR.StableHLO_v(\d{1,9}\.\d{1,9}\.\d{1,9})\0", re.DOTALL)
_BRIEF = {"large_elements_limit": 0, "large_resource_limit": 0}
_HIGH_BYTE = re.compile(r"\\[89A-Fa-f][0-9A-Fa-f]")
# Each string that is not the value of an attribute, which may hold any bytes.
_NAME = re.compile(r'= "(?:[^"\\\n]|\\.)*"|("(?:[^"\\\n]|\\.)*")')
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|(?:^#\w+ = )?\bloc\(|[()]', re.MULTILINE)


def contents_of(source: Any) -> tuple[str | bytes, str]:
    """The text or the bytecode in `source`, and the name of its file if it has one."""
    file = ""
    if isinstance(source, os.PathLike):
        file, source = os.fspath(source), Path(source).read_bytes()
    elif isinstance(source, str):
        if re.fullmatch(r"[^{}\n]+\.\w+", source):
            raise ArgumentError(
                f"load: a string is the program's text, but got {source!r:.80}.\n"
                "To read a file, pass a pathlib.Path."
            )
        source = source.encode(errors="surrogatepass")
    if not isinstance(source, bytes | bytearray | memoryview):
        raise ArgumentError(
            f"load: expected StableHLO as text, bytes or a Path, got {type(source).__name__}.\n"
            "Of a jax.export.Exported, pass its mlir_module_serialized."
        )
    source = bytes(source)
    if source.startswith(_MAGIC):
        return source, file
    try:
        return source.decode("utf-8-sig").replace("\r\n", "\n"), file
    except UnicodeDecodeError as error:
        if _MAGIC in source:
            raise StableHLOError(
                "the bytes hold a program inside some other format.\n"
                "If it is JAX's, pass jax.export.deserialize(...).mlir_module_serialized.",
                file,
            ) from None
        line = source.count(b"\n", 0, error.start) + 1
        raise StableHLOError(
            f"the input is neither MLIR bytecode nor UTF-8 text: {error.reason}.", file, line
        ) from None


def parse(contents: str | bytes, file: str) -> Any:
    """The verified module."""
    try:
        text = as_text(contents) if isinstance(contents, bytes) else contents
        _check_names(text)
        module = ir.Module.parse(text, new_context())
        if any(op.operation.name.startswith("vhlo.") for op in module.body.operations):
            module.operation.write_bytecode(artifact := io.BytesIO())  # it is the text of one
            module = ir.Module.parse(as_text(artifact.getvalue()), new_context())
        if "loc(" in text:
            _check_attributes(module)
        return module
    except ir.MLIRError as error:
        cause, location = error.message, None
        for first in error.error_diagnostics[:1]:
            cause, location = first.message, first.location if isinstance(contents, str) else None
        if cause.startswith('`!"quant"'):  # a dialect that the bindings cannot load for a text
            raise error_at(quantised(cause.split("`")[1]), location, file) from None
    except ValueError as error:
        cause, location = str(error), None
    if isinstance(contents, bytes):
        _blame_version(contents, cause, file)
        raise StableHLOError(f"the bytecode is cut short or damaged: {cause:.300}", file)
    raise error_at(f"this is not valid StableHLO: {cause:.600}", location, file)


def _check_names(text: str) -> None:
    """Raise if a name is not UTF-8. The bindings end the process on such a location."""
    for name in _NAME.findall(text) if _HIGH_BYTE.search(text) else ():
        quoted = re.sub(r"\\([0-9A-Fa-f]{2})", r"%\1", name.replace("%", "").replace("\\\\", ""))
        try:
            urllib.parse.unquote(quoted, errors="strict")
        except UnicodeDecodeError:
            raise ValueError(f"the name {name:.80} is not UTF-8") from None


def _check_attributes(module: Any) -> None:
    """Raise if an attribute is a location. The bindings end the process on being asked for it."""
    text = module.operation.get_asm(print_generic_op_form=True, **_BRIEF)
    if "loc(" in text and without_locations(text) != text:
        raise ValueError("a location stands in the place of an attribute")


def _blame_version(bytecode: bytes, cause: str, file: str) -> None:
    """Raise if `bytecode`, which could not be read, is an artifact of an unsupported version.

    This is not checked first, as a newer artifact reads well unless it uses a newer feature.
    """
    if not (header := _ARTIFACT.match(bytecode)):
        return
    version, (oldest, newest) = header[1].decode(), stablehlo_versions()
    if not as_version(oldest) <= as_version(version) <= as_version(newest):
        age = "new" if as_version(version) > as_version(newest) else "old"
        raise StableHLOError(
            f"the artifact's StableHLO version, {version}, is too {age} for this jaxlib, which has "
            f"{oldest} to {newest}: {cause:.300}\n"
            "Export it for one of those versions, or change jaxlib.",
            file,
        )


def without_locations(text: str) -> str:
    """`text` without its `loc(...)`s, with all else on the line where it was."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        if depth:
            if token[0].endswith("("):
                depth += 1
            elif token[0] == ")":
                depth -= 1
            start = token.end()
        elif token[0].endswith("loc("):
            kept.append(text[start : token.start()])
            start, depth = token.end(), 1
    return "".join([*kept, text[start:]])
