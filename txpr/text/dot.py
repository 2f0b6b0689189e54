"""A tape as a Graphviz graph, with a cluster for each named scope and each region."""

from collections.abc import Iterator

from txpr.tape import Op, Tape
from txpr.text.numbers import format_scalar
from txpr.text.printer import Block, Listing, one_line
from txpr.values import Constant, Literal, Value

_MAX_LABEL = 200


def as_dot(tape: Tape) -> str:
    listing = Listing(tape)
    lines = [
        f"digraph {_quoted(listing.main.name)} {{",
        'compound=true; node [shape=box, style=rounded, fontname="monospace", fontsize=10];',
        'graph [fontname="monospace", fontsize=10]; edge [arrowsize=0.6];',
    ]
    numbers = {key: number for number, key in enumerate(listing.blocks)}
    reached = {id(tape)}
    for key, block in listing.blocks.items():  # each comes after one that refers to it
        if block.tape is not None and key in reached:
            reached.update(id(x) for op in block.tape.ops for x in op.tapes)
    for key, block in listing.blocks.items():
        if key in reached:
            nodes, edges = _block(block, f"t{numbers[key]}", listing, numbers)
            if block is not listing.main:
                title = f"subgraph cluster_t{numbers[key]} {{ label={_quoted('@' + block.name)};"
                nodes = [title, *nodes, "}"]
            lines += [*nodes, *edges]
    return "\n  ".join(lines) + "\n}\n"


def _block(
    block: Block, prefix: str, listing: Listing, numbers: dict[int, int]
) -> tuple[list[str], list[str]]:
    assert block.tape is not None
    nodes: list[str] = []
    edges: list[str] = []
    makers: dict[Value, str] = {}

    def take(x: Value, label: str) -> None:
        makers[x] = f"{prefix}_in{len(makers)}"
        nodes.append(f"{makers[x]} [shape=ellipse, label={_quoted(f'{label}: {x.type}')}];")

    def connect(operands: tuple[Value, ...], node: str) -> None:
        for x in operands:
            if isinstance(x, Constant) and x not in makers:
                take(x, listing.constants[x])
            if x in makers:
                edges.append(f"{makers[x]} -> {node};")

    for x in block.tape.inputs:
        take(x, block.names[x])
    scopes: dict[tuple[str, ...], list[str]] = {}
    for row, op in enumerate(block.tape.ops):
        node = f"{prefix}_{row}"
        connect(op.operands, node)
        makers.update(dict.fromkeys(op.results, node))
        path = tuple(op.source.scope.split("/")) if op.source and op.source.scope else ()
        scopes.setdefault(path, []).append(f"{node} [label={_label(op, block)}];")
        for number in (numbers[id(region)] for region in op.tapes):
            edges.append(f"t{number}_return -> {node} [style=dashed, ltail=cluster_t{number}];")
    connect(block.tape.outputs, f"{prefix}_return")
    nodes.append(f'{prefix}_return [shape=ellipse, label="return"];')
    return [*nodes, *_clusters(scopes, prefix)], edges


def _clusters(scopes: dict[tuple[str, ...], list[str]], prefix: str) -> Iterator[str]:
    opened: list[str] = []
    for number, path in enumerate(sorted(scopes)):
        while tuple(opened) != path[: len(opened)]:
            opened.pop()
            yield "}"
        for name in path[len(opened) :]:
            opened.append(name)
            yield f"subgraph cluster_{prefix}_{number}_{len(opened)} {{ label={_quoted(name)};"
        yield from scopes[path]
    yield from "}" * len(opened)


def _label(op: Op, block: Block) -> str:
    literals = [format_scalar(x.scalar) for x in op.operands if isinstance(x, Literal)]
    results = ", ".join(f"{block.names[x]}: {x.type}" for x in op.results)
    return _quoted(
        " ".join([op.name, *literals]), results, op.source.file_and_line if op.source else ""
    )


def _quoted(*lines: str) -> str:
    """Graphviz reads escapes and HTML entities even between quotes."""
    texts = (one_line(line)[:_MAX_LABEL] for line in lines if line)
    escaped = (x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in texts)
    return '"' + "\\n".join(escaped) + '"'
