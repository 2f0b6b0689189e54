"""`plax show`: print a program at one stage, its stages, or what tuning does to it."""

import argparse

from plax.cli import padding, target
from plax.cli.errors import UsageError
from plax.cli.listings import lines_at
from plax.cli.output import CODE, Report, declare_json, plural, table
from plax.cli.program import TEXT_STAGES, Program
from plax.cli.rewrites import explained
from txpr.inspection.accounts import count_operations
from txpr.text.dot import as_dot

EXAMPLES = """
plax show model.py:loss 'f32[4,2]' 'f32[8,4]'
plax show model.py:loss --args model.py:make_args --transform grad,vmap:16 --stage grad
plax show model.py:loss --args model.py:make_args --transform grad --rewrites
plax show model.py:loss 'f32[4,2]' 'f32[50,4]' --dynamic-axes None,0 --stage pad
plax show saved.txpr --stage stablehlo
plax show saved.txpr --format dot | dot -Tsvg > graph.svg
"""


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    parser.add_argument(
        "--stage",
        default="transformed",
        help="traced, a transform, transformed (default), pad, a pass, tuned, stablehlo or hlo",
    )
    parser.add_argument(
        "--dynamic-axes",
        metavar="AXES",
        help="the axes whose size varies, such as None,1, for the stage pad; by default jit's own",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--list-stages", action="store_true", help="list this program's stages")
    instead.add_argument(
        "--rewrites", action="store_true", help="say which rewrites apply, and why others do not"
    )
    parser.add_argument(
        "--format", choices=("text", "dot"), default="text", help="dot is a graph for Graphviz"
    )
    declare_json(parser)


def run(arguments: argparse.Namespace) -> Report:
    loader = target.Loader(arguments, is_attributed=arguments.format == "dot")
    program = loader.load(arguments.target, arguments.words)
    transformed = program.last_step
    obstacle = padding.add_padding(program, loader.jitted, arguments.dynamic_axes)
    if obstacle and arguments.stage == padding.STAGE:
        raise UsageError(f"there is no stage pad: {obstacle}.")
    if arguments.list_stages:
        return _stages(program, transformed)
    if arguments.rewrites:
        return explained(program)
    stage = transformed if arguments.stage == "transformed" else program.resolve(arguments.stage)
    colours = None
    if arguments.format == "dot":
        text = as_dot(program.tape(stage))
    elif stage in TEXT_STAGES:
        text, colours = "".join(f"{line}\n" for line in lines_at(program, stage)), CODE
    else:
        text, colours = str(program.tape(stage)), CODE
    tape = program.tape("transformed" if stage in TEXT_STAGES else stage)
    data = {
        "name": tape.name,
        "stage": arguments.stage,
        "inputs": [{"name": x.name, "type": str(x.type)} for x in tape.inputs],
        "outputs": list(map(str, tape.output_types)),
        "text": text,
    }
    return Report(text, data, colours=colours)


def _stages(program: Program, transformed: str) -> Report:
    counts = {
        name: None if name in TEXT_STAGES else count_operations(program.as_written(name))
        for name in program.stage_names()
    }
    aliases = {transformed: "transformed", program.resolve("tuned"): "tuned"}
    rows = [
        (name, "" if count is None else plural(count, "operation"), aliases.get(name, ""))
        for name, count in counts.items()
    ]
    data = {"stages": [{"name": name, "operations": count} for name, count in counts.items()]}
    return Report("\n".join(line[2:] for line in table(rows, "<><")), data)
