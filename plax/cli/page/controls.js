// The buttons and the keys, and the first view.

const enlarged = () => document.querySelector(".enlarged");

function toggleEnlarged(section) {
  const isEnlarged = section.classList.toggle("enlarged");
  section.querySelector(".enlarge").textContent = isEnlarged ? "restore" : "enlarge";
  search.update();
  if (section.contains(graph.pane)) graph.viewport.readAt(pointOf(graph.foremost(graph.closed)));
  selectAgain();
}

function focusPane({ pane }) {
  if (enlarged() && !enlarged().contains(pane)) toggleEnlarged(enlarged());
  pane.focus();
}

function nextMeasure() {
  const metric = byId("metric");
  metric.selectedIndex = (metric.selectedIndex + 1) % metric.length;
  showMeasure();
}

const BUTTONS = {
  back: () => stepStage(-1),
  forward: () => stepStage(1),
  "previous-change": () => stepChange(-1),
  "next-change": () => stepChange(1),
  fold: () => graph.foldAll(),
  unfold: () => graph.unfold(),
  "zoom-out": () => graph.viewport.zoomBy(1 / ZOOM_STEP),
  "zoom-in": () => graph.viewport.zoomBy(ZOOM_STEP),
  fit: () => graph.viewport.fit(),
  "show-keys": () => byId("keys").showModal(),
};

// Those that work wherever the focus is, unless its pane has a use for them.
const KEYS = {
  ArrowLeft: BUTTONS.back,
  ArrowRight: BUTTONS.forward,
  "[": BUTTONS.back,
  "]": BUTTONS.forward,
  p: BUTTONS["previous-change"],
  n: BUTTONS["next-change"],
  f: BUTTONS.fold,
  u: BUTTONS.unfold,
  "-": BUTTONS["zoom-out"],
  "+": BUTTONS["zoom-in"],
  "=": BUTTONS["zoom-in"],
  0: BUTTONS.fit,
  "?": BUTTONS["show-keys"],
  c: nextMeasure,
  e: () =>
    toggleEnlarged(enlarged() ?? document.activeElement.closest("section") ?? byId("tape-pane")),
  "/": () => {
    search.box.focus();
    search.box.select();
  },
  Escape: () => {
    search.clear();
    select(null, null);
  },
  ...Object.fromEntries(panes.map((pane, i) => [i + 1, () => focusPane(pane)])),
};

// Act on a key, and say whether it has been used up.
function press(event) {
  const { target, key } = event;
  if (target === search.box) return search.press(event);
  if (byId("keys").open || (target.matches("select") && key !== "/")) return false;
  const focused = panes.find(({ pane }) => pane === target);
  if (focused?.press(event)) return true;
  if (!focused && (key === "ArrowUp" || key === "ArrowDown")) {
    const nearest = panes.find(({ pane }) => target.closest("section")?.contains(pane)) ?? tape;
    focusPane(nearest);
    return nearest.press(event);
  }
  KEYS[key]?.();
  return key in KEYS;
}

document.addEventListener("keydown", (event) => {
  const isShortcut =
    (event.altKey || event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (!isShortcut && press(event)) event.preventDefault();
});
for (const [id, action] of Object.entries(BUTTONS)) byId(id).addEventListener("click", action);
for (const button of document.querySelectorAll(".enlarge")) {
  button.addEventListener("click", () => toggleEnlarged(button.closest("section")));
}
byId("metric").addEventListener("change", showMeasure);
byId("ranked-unit").addEventListener("change", showMeasure);
byId("show-idle").addEventListener("change", showStageBar);
byId("show-changes").addEventListener("change", () => showStage(state.stage));
addEventListener("hashchange", showRemembered);

document.title = `${title} \u00b7 plax`;
byId("title").textContent = title;
if (!stepSeconds) byId("metric").querySelector("[value=seconds]").remove();
source.show(
  files.length
    ? files.flatMap(({ name, isFound, lines }, file) => [
        { text: isFound ? name : `${name} (not found)` },
        ...lines.map((text, i) => ({ text, number: i + 1, line: `${file}:${i + 1}` })),
      ])
    : [{ text: "No operation names a source line." }],
);
stablehlo.show(mlir.map((line, i) => ({ ...line, number: i + 1 })));
showRemembered();
const [costliest] = ranking(state.stage, measure(), "lines");
source.reveal(({ line }) => costliest && line === costliest.line);
source.draw();
