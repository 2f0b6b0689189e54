"""One stage of a program as the page's rows, each with its origins and its costs."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from plax.cli.ledger import Charge, Ledger, Record, added, grouped
from plax.cli.page.references import References, shortened
from txpr.inspection.accounts import count_operations, effort, operations
from txpr.inspection.places import is_known, number_of
from txpr.inspection.rows import Rows
from txpr.tape import Op, Tape
from txpr.text.printer import Block
from txpr.values import Value


def _times_in(amounts: Record) -> Record:
    return {name: x for name, x in amounts.items() if name.endswith("seconds")}


class Stage:
    """The stage of a `ledger`. One that `is_step` comes before the passes."""

    def __init__(self, ledger: Ledger, references: References, is_step: bool) -> None:
        self._ledger, self._references = ledger, references
        self.numbered, self.rows = ledger.numbered, Rows(ledger.written)
        places = self.numbered.places
        numbers = range(len(places)) if is_step else [number_of(x.op.source) for x in places]
        self._origins = [None if n is None else references.first_origin + n for n in numbers]
        self._needed = set()
        for op in operations(ledger.tape):
            if (number := number_of(op.source)) is not None:
                self._needed.update([number, *self.numbered.around(number)])
        self._by_place, self._by_line = list(ledger.charges), list(ledger.charges)

    def row_of(self, number: int) -> int:
        region, position, *_ = self.numbered.places[number]
        return self.rows.row_of(region, position)

    def enter_times(self, charges: Sequence[Charge], last: "Stage", by_steps: bool) -> None:
        """Give the seconds of the `last` stage's operations to those here with the same origin.

        Two traces share no origins, so one before the last goes `by_steps` of the user's program.
        """
        keys, last_keys = (x._time_keys(by_steps, is_last=self is last) for x in (self, last))
        times = [x._replace(amounts=_times_in(x.amounts)) for x in charges]
        self._by_line += times
        seconds: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
        for x in times:
            if (number := number_of(x.source)) is not None:
                seconds[last_keys[number]].update(x.amounts)
        sharers = defaultdict(list)
        for number in self._needed:
            sharers[keys[number]].append(self.numbered.places[number])
        for shared in (seconds.keys() & sharers.keys()) - {None}:
            efforts = [effort(x.op) or 1 for x in sharers[shared]]
            for place, own in zip(sharers[shared], efforts, strict=True):
                part = {name: x * own / sum(efforts) for name, x in seconds[shared].items()}
                if len(efforts) > 1:
                    part["estimated_seconds"] = part.get("seconds", 0)
                self._by_place.append(Charge(place.source, place.op.name, part))

    def _time_keys(self, by_steps: bool, is_last: bool) -> Sequence[int | None]:
        """For each place, what it has in common with those whose time it gets."""
        if is_last:
            return range(len(self._origins))
        if not by_steps:
            return self._origins
        return [None if x is None else self._references.origins[x]["step"] for x in self._origins]

    def described(self) -> Record:
        """The stage's `totals`, the costs of its `lines`, its `rows` and their `blocks`.

        An operation's row has its `own` costs, and those of the operations `inside` its regions.
        """
        rows: list[Record] = [{"text": text} for text in self.rows.constants]
        blocks = [self._add_block(block, rows) for block in self.rows.blocks]
        self._add_origins(rows)
        for source, _, amounts in self._by_place:
            if (number := number_of(source)) is not None:
                rows[self.row_of(number)].setdefault("own", Counter()).update(amounts)
                for outer in self.numbered.around(number):
                    rows[self.row_of(outer)].setdefault("inside", Counter()).update(amounts)
        lines = {
            self._references.line(source): added(x.amounts for x in charges)
            for _, charges in grouped(self._by_line, "line")
            if (source := charges[0].source) and is_known(source)
        }
        totals = {**self._ledger.totals(), "operations": count_operations(self.rows.tape)}
        return {"totals": totals, "lines": lines, "rows": rows, "blocks": blocks}

    def _add_block(self, block: Block, rows: list[Record]) -> Record:
        start, tape = len(rows), block.tape
        rows.append({"text": shortened(block.lines[0]), "isHeader": True})
        if tape is None:
            return {}
        # A value comes from a row, or if the number is negative, from an input.
        makers: dict[Value, int] = {x: -1 - i for i, x in enumerate(tape.inputs)}

        def uses(values: tuple[Value, ...]) -> list[int]:
            return list(dict.fromkeys(makers[x] for x in values if x in makers))

        for op, line in zip(tape.ops, block.lines[1:], strict=False):
            rows.append({"text": shortened(line), "uses": uses(op.operands), **self._facts(op)})
            makers.update(dict.fromkeys(op.results, len(rows) - 1))
        rows.append({"text": shortened(block.lines[-1]), "uses": uses(tape.outputs)})
        inputs = [[block.names[x], str(x.type)] for x in tape.inputs]
        return {"name": block.name, "start": start, "end": len(rows) - 1, "inputs": inputs}

    def _facts(self, op: Op) -> Record:
        facts: Record = {
            "op": op.name,
            "type": shortened(", ".join(str(x.type) for x in op.results)),
            "location": self._references.location(op.source),
        }
        if op.regions:
            facts["regions"] = [self.rows.index(x) for x in op.regions if isinstance(x, Tape)]
        return facts

    def _add_origins(self, rows: list[Record]) -> None:
        """A kernel has the origins of all that it runs, as it is one line of StableHLO."""
        places = self.numbered.places
        for number, (place, origin) in enumerate(zip(places, self._origins, strict=True)):
            own = [row := rows[self.row_of(number)]]
            row["isNeeded"] = row.get("isNeeded", False) or number in self._needed
            if place.outer is not None and places[place.outer].op.primitive.is_sealed:
                row["kernel"] = self.row_of(place.outer)
                own.append(rows[row["kernel"]])
            for x in own if origin is not None else ():
                x.setdefault("origins", []).append(origin)
