// Numbers, colours and elements. Names from the trace reach the page only as text nodes.

const byId = (id) => document.getElementById(id);

function takeJson(id) {
  const holder = byId(id);
  holder.remove();
  return JSON.parse(holder.textContent);
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function swatch(colour) {
  const made = element("i", "swatch");
  made.style.background = colour;
  return made;
}

const threeDigits = (value) => value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);

function scaled(value, units) {
  if (!(value > 0)) return "–";
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  return `${unit ? threeDigits(value) : Math.round(value)} ${units[unit]}`;
}

const duration = (ns) => scaled(ns, ["ns", "µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB", "PB"]);
const rate = (value) =>
  !(value > 0 && value < Infinity) ? "–" : value < 0.01 ? "<0.01" : threeDigits(value);
const percent = (share) => (share > 0 ? `${(100 * share).toFixed(1)}%` : "–");
const count = (value) => Math.ceil(value).toLocaleString("en");

// The operators that take the most time get colours of their own. Red is kept for collectives.
function chooseColours(report) {
  const palette = ["#4c78e0", "#22a699", "#9467d8", "#e0a020", "#3aa7d9", "#6aa84f", "#c76bb0"];
  const times = new Map();
  const collectives = new Set();
  for (const { name, kernel_ns, comm_ns } of report.plans.flatMap((plan) => plan.operators)) {
    if (comm_ns > 0) collectives.add(name);
    else times.set(name, (times.get(name) ?? 0) + kernel_ns);
  }
  const longest = [...times].sort((a, b) => b[1] - a[1]).slice(0, palette.length);
  const named = new Map(longest.map(([name], i) => [name, palette[i]]));
  const fixed = { kernel: "#8d99b0", comm: "#e8604c", io: "#b9a58c", setup: "#6b7a90", failed: "#c4262e" };
  const runs = ["#34425e", "#5a6f9b"];
  return {
    ...fixed,
    leading: palette[0],
    legend: [...named, ["other kernels", fixed.kernel], ["collectives", fixed.comm], ["I/O", fixed.io]],
    ofOperator: (name) => named.get(name) ?? (collectives.has(name) ? fixed.comm : fixed.kernel),
    ofLabel({ category, name, outcome, plan }) {
      if (category === "run") return runs[plan % runs.length];
      if (category === "kernel") return named.get(name) ?? fixed.kernel;
      if (outcome === "rolled_back") return fixed.failed;
      return fixed[category] ?? fixed.setup;
    },
  };
}
