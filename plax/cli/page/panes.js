// What is chosen, and how the panes follow it.

// `line` is a source line. `operation` is the {stage, row} that was chosen, if one was.
const state = { stage: start, line: null, operation: null, change: -1 };
// What follows from the state, worked out once for all rows.
const view = { chosen: new Set(), emitted: new Set(), callers: new Set(), changes: [] };

const measure = () => byId("metric").value;
const currentRows = () => stages[state.stage].rows;
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

// `row` is that of the operation whose `amount` it is, if it is one's.
function shaded(amount, most, row) {
  if (!amount) return { heat: 0, figure: "" };
  const sign = measure() === "seconds" && row && isEstimated(row) ? "~" : "";
  return { heat: Math.min(1, Math.sqrt(amount / most)), figure: sign + FORMATS[measure()](amount) };
}

// Beside a chosen operation, the rest of its line is only related to it.
function marks(row, isChosen) {
  const isOnLine = row !== undefined && state.line !== null && linesOf(row).has(state.line);
  return { related: isOnLine, selected: state.operation ? isChosen : isOnLine };
}

function tapeMarks({ stage, row }) {
  const isChosen =
    stage === state.stage
      ? view.chosen.has(row)
      : stages[stage].rows === stages[state.operation?.stage]?.rows && row === state.operation.row;
  const { related, selected } = marks(stages[stage].rows[row], isChosen);
  return { related, selected: selected && (isChosen || stage === state.stage) };
}

const mlirMarks = ({ row }) => marks(stages[LAST].rows[row], view.emitted.has(row));

function rankMarks(entry) {
  return entry.line ? { selected: entry.line === state.line } : tapeMarks(entry);
}

const TAPE_SYNTAX = /(?<comment>  # .*)|(?<type>\b[a-z]\w*\[[^\] ]*\])|(?<word>(?<= = )[a-z]\w*)/g;

const source = new Listing(byId("source"), {
  syntax:
    /(?<comment>#.*)|(?<word>\b(?:def|class|return|for|in|if|else|with|import|from|as|lambda)\b)/g,
  look: ({ line, number }) => ({
    classes: { header: !line, selected: line === state.line, related: view.callers.has(line) },
    gutter: number,
    ...shaded(stages[state.stage].lines[line]?.[measure()], view.mostOfLine),
  }),
  onChoice: ({ line = null }, pane) => select(line, null, pane),
});

const tape = new Listing(byId("tape"), {
  syntax: TAPE_SYNTAX,
  look: (line) => {
    const row = stages[line.stage].rows[line.row];
    const classes = { ...tapeMarks(line), current: view.changes[state.change]?.includes(line) };
    if (line.change === "removed") {
      return { classes: { ...classes, removed: true }, gutter: "\u2212" };
    }
    return {
      classes: {
        ...classes,
        header: row.isHeader,
        added: line.change,
        unneeded: row.isNeeded === false,
      },
      gutter: line.change ? "+" : "",
      ...shaded(amountOf(row, measure()), view.mostOfRow, row),
    };
  },
  onChoice: selectOperation,
});

const stablehlo = new Listing(byId("mlir"), {
  syntax: /(?<type>tensor<[^ ,)]*>)|(?<word>(?<=\b(?:stablehlo|chlo|sdy|func)\.)\w+)/g,
  look: (line) => ({ classes: mlirMarks(line), gutter: line.number }),
  onChoice: ({ row }, pane) =>
    row === undefined ? select(null, null, pane) : selectOperation({ stage: LAST, row }, pane),
});

const ranked = new Listing(byId("ranked"), {
  syntax: TAPE_SYNTAX,
  look: (entry) => ({
    classes: rankMarks(entry),
    gutter: entry.number,
    ...shaded(entry.costs[measure()], view.mostOfRanked, currentRows()[entry.row]),
  }),
  onChoice: (entry, pane) =>
    entry.line ? select(entry.line, null, pane) : selectOperation(entry, pane),
});

const graph = new Graph(byId("graph"), {
  look: (rows) => {
    const reached = withRegions(stages[state.stage], rows);
    const all = reached.map((row) => tapeMarks({ stage: state.stage, row }));
    const classes = {
      selected: all.some((x) => x.selected),
      related: all.some((x) => x.related),
      match: tape.query && reached.some((row) => tape.matches(commented(currentRows()[row]))),
    };
    const amount = sum(rows, (row) => amountOf(currentRows()[row], measure()));
    return { classes, ...shaded(amount, view.mostOfRow * (rows.length > 1 ? 2 : 1)) };
  },
  onChoice: (row, pane) => selectOperation({ stage: state.stage, row }, pane),
});

const panes = [source, tape, stablehlo, graph, ranked];
const search = new Search(byId("search"), byId("found"), [tape, source, stablehlo], redraw);

function redraw() {
  for (const listing of [source, tape, stablehlo, ranked]) listing.draw();
  graph.paint();
}

function selectOperation({ stage, row }, pane) {
  select(locations[stages[stage].rows[row].location]?.line ?? null, { stage, row }, pane);
}

// Choose a line or an operation. All panes go to it but the `pane` in which it was chosen.
function select(line, operation, pane) {
  Object.assign(state, { line, operation });
  view.chosen = new Set(operation ? counterparts(operation, state.stage) : []);
  const emitted = operation ? counterparts(operation, LAST) : [];
  view.emitted = new Set(emitted.map((row) => stages[LAST].rows[row].kernel ?? row));
  view.callers = operation ? linesOf(stages[operation.stage].rows[operation.row]) : new Set();
  byId("detail").textContent = operation ? aboutOperation(operation) : aboutLine(line);
  graph.paint(); // which tells it what to go to
  if (pane !== source) source.reveal((x) => x.line === line);
  if (pane !== tape) tape.reveal((x) => tapeMarks(x).selected);
  if (pane !== stablehlo) stablehlo.reveal((x) => mlirMarks(x).selected);
  if (pane !== graph) graph.reveal();
  if (pane !== ranked) ranked.reveal((x) => rankMarks(x).selected);
  redraw();
}

const selectAgain = () => select(state.line, state.operation);
