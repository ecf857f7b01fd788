// Sorts the events into one track for each rank and queue.

// An event is seven numbers. BEGIN counts from the end of the event before, in nanoseconds. WORK is
// a kernel's flops, or how long a collective was waited for.
const [RANK, LANE, LABEL, BEGIN, DURATION, BYTES, WORK, FIELDS] = [0, 1, 2, 3, 4, 5, 6, 7];

const laneName = (lane) => ["compute", "transfers", "passes"][lane] ?? "compiles";

// `members` are offsets into `events`. `reach` is the latest end so far, for binary searches.
function makeTrack(events, name, members) {
  members.sort((a, b) => events[a + BEGIN] - events[b + BEGIN]);
  const reach = new Float64Array(members.length);
  members.forEach((at, i) => {
    reach[i] = Math.max(i ? reach[i - 1] : 0, events[at + BEGIN] + events[at + DURATION]);
  });
  return { name, members, reach };
}

// The index of the first of a track's events that ends after `time`.
function firstAfter({ reach }, time) {
  let [low, high] = [0, reach.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (reach[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Appends an event for each run on one compute queue, and returns their offsets.
function addRuns(events, labels, queue) {
  const runs = [];
  const runLabels = new Map();
  for (const at of queue.members) {
    const { category, name, remark, plan } = labels[events[at + LABEL]];
    if (category === "io" && name === "inputs") {
      if (!runLabels.has(plan))
        runLabels.set(plan, labels.push({ category: "run", name: remark || "run", plan }) - 1);
      runs.push(events.length);
      events.push(events[at + RANK], 0, runLabels.get(plan), events[at + BEGIN], 0, 0, 0);
    }
    const run = runs.at(-1);
    if (run !== undefined)
      events[run + DURATION] = events[at + BEGIN] + events[at + DURATION] - events[run + BEGIN];
  }
  return runs;
}

function buildTracks(events, labelTexts) {
  const labels = labelTexts.map(([category, name, node, outcome, remark, plan]) =>
    ({ category, name, node, outcome, remark, plan }));
  const ranks = new Map();
  let [latest, begin, end] = [0, Infinity, 0];
  for (let at = 0; at < events.length; at += FIELDS) {
    events[at + BEGIN] += latest;
    latest = events[at + BEGIN] + events[at + DURATION];
    begin = Math.min(begin, events[at + BEGIN]);
    end = Math.max(end, latest);
    const [rank, lane] = [events[at + RANK], events[at + LANE]];
    const lanes = ranks.get(rank) ?? ranks.set(rank, new Map()).get(rank);
    (lanes.get(lane) ?? lanes.set(lane, []).get(lane)).push(at);
  }
  const inOrder = (map) => [...map].sort((a, b) => a[0] - b[0]);
  const [queues, setup] = [[], []];
  for (const [rank, lanes] of inOrder(ranks))
    for (const [lane, members] of inOrder(lanes))
      (lane < 2 ? queues : setup).push(makeTrack(events, `rank ${rank} ${laneName(lane)}`, members));
  const runs = queues.length ? addRuns(events, labels, queues[0]) : [];
  const tracks = [...(runs.length ? [makeTrack(events, "runs", runs)] : []), ...queues, ...setup];
  return { events, labels, tracks, begin, end: Math.max(end, begin + 1) };
}

// The lines of an event's tooltip, as pairs.
function describeEvent({ events, labels }, at) {
  const { category, node, outcome, remark, plan } = labels[events[at + LABEL]];
  const [time, bytes, work] = [events[at + DURATION], events[at + BYTES], events[at + WORK]];
  const isComm = category === "comm";
  return [
    ["node", node],
    ["plan", plan && [plan, remark].filter(Boolean).join(", ")],
    ["starts", `${(events[at + BEGIN] / 1e6).toFixed(3)} ms`],
    ["takes", duration(time)],
    ["waited for", isComm && duration(work)],
    ["computes", !isComm && work && `${rate(work / time)} GFLOP/s`],
    [isComm ? "sends" : "moves", bytes && `${size(bytes)}, ${rate(bytes / time)} GB/s`],
    [category === "pass" ? "status" : "cache", outcome],
    [category === "pass" ? "reason" : "note", !plan && remark],
  ].filter(([, value]) => value);
}
