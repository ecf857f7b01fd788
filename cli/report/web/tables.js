// The report's tables. A column is [heading, value of a row, how to show that, class].

const field = (key) => (row) => row[key];

function compareCells(a, b) {
  return typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : b - a;
}

// A click on a heading sorts by that column, and another reverses the order.
function tableSection(title, hint, columns, rows, decorate = () => {}) {
  if (!rows.length) return "";
  const body = element("tbody");
  const lines = rows.map((row) => {
    const cells = columns.map(([, value, show = String, kind]) => element("td", kind, show(value(row), row)));
    const line = element("tr", "", ...cells);
    cells[0].title = cells[0].textContent;
    decorate(line, row);
    body.append(line);
    return { row, line };
  });
  let sortedBy;
  const headings = columns.map(([heading, value, , kind]) => {
    const cell = element("th", kind, heading);
    cell.onclick = () => {
      if (sortedBy === cell) lines.reverse();
      else lines.sort((a, b) => compareCells(value(a.row), value(b.row)));
      sortedBy = cell;
      for (const { line } of lines) body.append(line);
    };
    return cell;
  });
  const table = element("table", "", element("thead", "", element("tr", "", ...headings)), body);
  const bar = element("div", "bar", element("h2", "", title), element("p", "", hint));
  return element("section", "", bar, element("div", "table", table));
}

// `parts` are pairs of a share and a colour.
function meter(parts) {
  return element("div", "", ...parts.map(([share, colour]) => {
    const part = element("i");
    Object.assign(part.style, { width: `${Math.floor(1000 * share) / 10}%`, background: colour });
    return part;
  }));
}

const rateColumns = [["GFLOP/s", field("gflop_per_s"), rate], ["GB/s", field("gb_per_s"), rate]];
const meanTime = (row) => row.time_ns / (row.ranks?.length ?? 1);
const highest = (rows, value) => rows.reduce((most, row) => Math.max(most, value(row)), 0);

function runColumns(rows, colours) {
  const longest = highest(rows, meanTime);
  const parts = [
    ["Kernels", "kernel_ns", colours.leading],
    ["Waiting", "waiting_ns", colours.comm],
    ["I/O", "io_ns", colours.io],
    ["Unaccounted", "unaccounted_ns", colours.kernel],
  ];
  const split = (time, row) =>
    meter(parts.map(([, key, colour]) => [(row[key] / row.time_ns) * (time / longest), colour]));
  return [
    ["Runs", field("runs"), count],
    ["Time", meanTime, duration],
    ["Per run", (row) => meanTime(row) / row.runs, duration],
    ["", meanTime, split, "meter"],
    ...parts.map(([heading, key]) => [heading, (row) => row[key] / row.time_ns || 0, percent]),
    ...rateColumns,
    ["Sent", (row) => row.sent_bytes / (row.ranks?.length ?? 1), size],
  ];
}

function workColumns(plan, rows, colourOf, colours) {
  const ranks = plan.ranks.length;
  const longest = highest(rows, field("time_ns"));
  const split = (_, row) =>
    meter([[row.kernel_ns / longest, colourOf(row.name)], [row.waiting_ns / longest, colours.comm]]);
  return [
    ["Name", field("name")],
    ["Calls", (row) => row.calls / ranks, count],
    ["Time", (row) => row.time_ns / ranks, duration],
    ["Share", (row) => row.time_ns / plan.time_ns, percent],
    ["", field("time_ns"), split, "meter"],
    rateColumns[0],
    ["GB/s", (row) => (row.kernel_ns ? row.gb_per_s : row.sent_gb_per_s), rate],
  ];
}

function planDetails(plan, colours) {
  const { operators, layers, ranks, title } = plan;
  const waiting = ["Waiting", (row) => row.waiting_ns / ranks.length, duration];
  return [
    element("div", "pair",
      tableSection("Operators", `${title}. A collective's time is the wait for it.`,
        workColumns(plan, operators, colours.ofOperator, colours), operators),
      tableSection("Layers", title,
        [...workColumns(plan, layers, () => colours.leading, colours), waiting], layers)),
    tableSection("Ranks", title, [["Rank", (row) => String(row.rank)], ...runColumns(ranks, colours)], ranks),
  ];
}

function planSections(plans, colours) {
  const details = element("div");
  const longest = highest(plans, meanTime);
  let chosen;
  const makeChoosable = (line, plan) => {
    line.tabIndex = 0;
    line.onclick = line.onfocus = () => {
      chosen?.classList.remove("chosen");
      (chosen = line).classList.add("chosen");
      details.replaceChildren(...planDetails(plan, colours));
    };
    if (!chosen && meanTime(plan) === longest) line.onclick();
  };
  const name = ({ plan, title, repeats }) => `${plan}  ${title}${repeats ? `, and ${repeats} like it` : ""}`;
  const columns = [["Plan", name], ...runColumns(plans, colours)];
  const hint = "Times and rates are those of a mean rank. Choose a plan to see its details.";
  return [tableSection("Plans", hint, columns, plans, makeChoosable), details];
}

function setupSections({ rollbacks, passes, compiles, memory }) {
  const counted = (heading, key) => [heading, field(key), count];
  return [
    tableSection("Rollbacks", "",
      [["Pass", field("pass")], counted("Times", "count"), ["Reason", field("reason"), String, "prose"]],
      rollbacks),
    element("div", "pair",
      tableSection("Passes", "",
        [["Name", field("name")], ["Time", field("time_ns"), duration], counted("Committed", "committed"),
          counted("Unchanged", "unchanged"), counted("Rolled back", "rolled_back")],
        passes),
      tableSection("Kernel cache", "",
        [["Name", field("name")], counted("Hits", "hits"), ["Loading", field("hit_ns"), duration],
          counted("Misses", "misses"), ["Compiling", field("miss_ns"), duration]],
        compiles.kernels)),
    tableSection("Peak memory", "Weights that are used in place do not count.",
      [["Rank", (row) => String(row.rank)], ["Allocated", field("peak_bytes"), size],
        ["KV caches", field("peak_cache_bytes"), size]],
      memory),
  ];
}

function showTables(report, colours) {
  const { compiles, memory, plans } = report;
  document.title = `weft report: ${report.trace}`;
  byId("trace").append(report.trace);
  for (const [name, value] of [
    ["Ranks", count(memory.length)],
    ["Events", count(report.events)],
    ["Time", duration(report.span_ns)],
    ["Set-up", duration(report.setup_ns)],
    ["Cached kernels", `${compiles.hits} of ${compiles.hits + compiles.misses}`],
    ["Rollbacks", count(report.rollbacks.reduce((sum, row) => sum + row.count, 0))],
    ["Peak memory", size(highest(memory, field("peak_bytes")))],
  ])
    byId("headline").append(element("div", "", element("dt", "", name), element("dd", "", value)));
  for (const warning of [
    report.truncated && "The trace is cut off, so its later events are missing.",
    report.dropped_events && `The job was interrupted, and dropped its oldest ${count(report.dropped_events)} events.`,
    !plans.length && "Nothing ran: the job only compiled, failed before its first run, or was not recorded.",
  ])
    if (warning) byId("warnings").append(element("p", "warning", warning));
  byId("tables").append(...planSections(plans, colours), ...setupSections(report));
}
