// Numbers as the commands print them, and helpers for elements.

const byId = (id) => document.getElementById(id);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

function element(tag, className, text) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  if (text !== undefined) made.textContent = text;
  return made;
}

// Give an element those of the `classes` that are true, and a shade for its `heat`, from 0 to 1.
function dress(target, classes, heat) {
  const names = Object.keys(classes)
    .filter((name) => classes[name])
    .join(" ");
  if (target.getAttribute("class") !== names) target.setAttribute("class", names);
  target.style.setProperty("--heat", heat);
}

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// For each count of decimals. Ties go to the even digit, as they do in Python.
const ROUNDED = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
      roundingMode: "halfEven",
      useGrouping: false,
    }),
);

function scaled(number, step, units) {
  let power = 0;
  for (; number >= 999.5 && power + 1 < units.length; power++) number /= step;
  const digits = power === 0 || number >= 99.95 ? 0 : number >= 9.995 ? 1 : 2;
  return `${ROUNDED[digits].format(number.toFixed(20))} ${units[power]}`.trim();
}

const inThousands = (number) => scaled(number, 1000, ["", "k", "M", "G", "T", "P"]);
const inBytes = (number) => scaled(number, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const inSeconds = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "us", "ms", "s"]);

// How each measure is written.
const FORMATS = {
  seconds: inSeconds,
  flops: inThousands,
  bytes: inBytes,
  size: inBytes,
  peak_bytes: inBytes,
};
