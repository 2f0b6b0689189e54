// What the footer says of the selection.

// The costs that `amount` gives for each measure, as a phrase.
function costs(amount) {
  const exchange = amount("collective_seconds");
  const remark = exchange ? ` (${inSeconds(exchange)} in collectives)` : "";
  const time = stepSeconds ? [inSeconds(amount("seconds")) + remark] : [];
  const work = [
    `${inThousands(amount("flops"))} FLOPs`,
    `${inBytes(amount("bytes"))} read and written`,
  ];
  return [...time, ...work].join(", ");
}

function aboutOperation({ stage, row }) {
  const chosen = stages[stage].rows[row];
  const facts = [];
  if (chosen.isNeeded) facts.push(costs((x) => amountOf(chosen, x)));
  if (isEstimated(chosen)) facts.push("its time is an estimated share of a kernel's");
  if (isBackward(chosen)) facts.push("backward pass");
  if (chosen.isNeeded === false) facts.push("not counted: unused, repeated or folded away");
  else if (chosen.op && !view.chosen.size) facts.push(`not in ${stages[state.stage].name}`);
  else if (chosen.op && !view.emitted.size) facts.push("not in the StableHLO");
  return [...facts, chosen.text.trim().replace(/\s+/g, " ")].join(" \u00b7 ");
}

function aboutLine(line) {
  if (line === null) return "Click a line or a box to see it in every pane. Press ? for the keys.";
  const rows = currentRows().filter((row) => row.op && linesOf(row).has(line));
  if (!rows.length) return `${lineName(line)} has no operations in ${stages[state.stage].name}.`;
  const own = costs((x) => stages[state.stage].lines[line]?.[x] ?? 0);
  const count = `${plural(rows.length, "operation")}, with those that it calls`;
  return [lineName(line), own, count].join(" \u00b7 ");
}
