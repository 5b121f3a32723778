// Numbers as text, and text as elements.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const DECIMALS = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
      roundingMode: "halfEven",
      useGrouping: false,
    }),
);

/** As C++ and Python round the summary's numbers: the exact value, with a tie going to even. */
const rounded = (value, digits) => DECIMALS[digits].format(value.toFixed(80));
const unitOf = (bytes) => UNITS.findLastIndex((_, unit) => Math.max(bytes, 1) >= 1024 ** unit);
const percent = (part, whole) => `${rounded((part / (whole || 1)) * 100, 0)}%`;
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function formatBytes(bytes) {
  const unit = unitOf(bytes);
  return `${rounded(bytes / 1024 ** unit, unit ? 2 : 0)} ${UNITS[unit]}`;
}

// Plotly reads a subset of HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const byId = (id) => document.getElementById(id);

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  return Object.assign(element, { textContent: text, className });
}

function addSwatch(parent, colour) {
  const swatch = add(parent, "span", "", "swatch");
  swatch.style.background = colour;
  parent.prepend(swatch);
}
