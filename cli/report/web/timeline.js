// Draws the tracks. A frame costs a search for each pixel, however many events there are.

const [GUTTER, ROW, AXIS, SHORTEST_VIEW] = [124, 24, 20, 200];

function prepare(canvas, width, height) {
  const density = window.devicePixelRatio;
  [canvas.width, canvas.height] = [width * density, height * density];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  const pen = canvas.getContext("2d");
  pen.scale(density, density);
  pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

class Timeline {
  constructor(data, colours) {
    this.data = data;
    this.fills = data.labels.map(colours.ofLabel);
    this.show(data.begin, data.end - data.begin);
  }

  show(begin, span) {
    const { data } = this;
    this.span = Math.min(Math.max(span, SHORTEST_VIEW), data.end - data.begin);
    this.begin = Math.min(Math.max(begin, data.begin), data.end - this.span);
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  zoom(factor, around = this.begin + this.span / 2) {
    const span = Math.max(this.span * factor, SHORTEST_VIEW);
    this.show(around - ((around - this.begin) * span) / this.span, span);
  }

  pan(pixels) {
    this.show(this.begin + pixels * this.pixel, this.span);
  }

  timeAt(x) {
    return this.begin + (x - GUTTER) * this.pixel;
  }

  xOf(time) {
    return GUTTER + (time - this.begin) / this.pixel;
  }

  // The offset of the event under the pointer, or undefined.
  eventAt({ offsetX, offsetY }) {
    const track = this.data.tracks[Math.floor((offsetY + byId("scroller").scrollTop) / ROW)];
    if (!track || offsetX < GUTTER) return undefined;
    const time = this.timeAt(offsetX);
    return [time, time - 2 * this.pixel]
      .map((from) => track.members[firstAfter(track, from)])
      .find((at) => this.data.events[at + BEGIN] <= time + this.pixel);
  }

  draw() {
    this.frame = undefined;
    const { clientWidth: width, clientHeight: height, scrollTop } = byId("scroller");
    this.pixel = this.span / Math.max(width - GUTTER, 1);
    const style = getComputedStyle(document.body);
    const [faint, line] = ["--faint", "--line"].map((name) => style.getPropertyValue(name));
    const [axis, pen] = [prepare(byId("axis"), width, AXIS), prepare(byId("plot"), width, height)];
    [axis.fillStyle, pen.fillStyle] = [faint, line];
    for (const [time, text] of this.ticks()) {
      if (this.xOf(time) + axis.measureText(text).width < width)
        axis.fillText(text, this.xOf(time), AXIS / 2);
      pen.fillRect(Math.round(this.xOf(time)), 0, 1, height);
    }
    const first = Math.floor(scrollTop / ROW);
    this.data.tracks.slice(first, first + height / ROW + 2).forEach((track, i) => {
      const y = (first + i) * ROW - scrollTop;
      pen.fillStyle = faint;
      pen.fillText(track.name, 0, y + ROW / 2, GUTTER - 6);
      this.drawTrack(pen, track, y, width);
    });
  }

  *ticks() {
    const least = 110 * this.pixel;
    const power = Math.max(1, 10 ** Math.floor(Math.log10(least)));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const [unit, name] = step >= 1e8 ? [1e9, "s"] : [1e6, "ms"];
    const decimals = Math.max(0, Math.ceil(Math.log10(unit / step)));
    const first = Math.ceil(this.begin / step);
    for (let i = 0; i <= this.span / step; i++)
      yield [(first + i) * step, `${(((first + i) * step) / unit).toFixed(decimals)} ${name}`];
  }

  // Of the events that share a pixel, the one at its left edge stands for all.
  drawTrack(pen, track, y, width) {
    const { events, labels } = this.data;
    for (let x = GUTTER; x < width; ) {
      const at = track.members[firstAfter(track, this.timeAt(x))];
      if (at === undefined) return;
      const left = Math.max(x, Math.floor(this.xOf(events[at + BEGIN])));
      const end = Math.ceil(this.xOf(events[at + BEGIN] + events[at + DURATION]));
      x = Math.max(left + 1, Math.min(end, width));
      pen.fillStyle = this.fills[events[at + LABEL]];
      pen.fillRect(left, y + 2, x - left - (x - left > 4 ? 1 : 0), ROW - 4);
      if (x - left < 24) continue;
      const { name } = labels[events[at + LABEL]];
      const fits = (text) => pen.measureText(text).width < x - left - 6;
      pen.fillStyle = "#fff";
      pen.fillText([name, name.split(" ")[0]].find(fits) ?? "", left + 3, y + ROW / 2 + 0.5);
    }
  }
}

function showTooltip(data, at, { clientX, clientY }) {
  const tooltip = byId("tooltip");
  tooltip.hidden = at === undefined;
  if (tooltip.hidden) return;
  tooltip.replaceChildren(
    element("b", "", data.labels[data.events[at + LABEL]].name),
    ...describeEvent(data, at).map(([key, value]) => element("div", "", element("span", "", key), value)),
  );
  const place = (wanted, room) => `${Math.max(0, Math.min(wanted, room - 20))}px`;
  tooltip.style.left = "0"; // Its size must not depend on where it last was.
  tooltip.style.top = place(clientY + 16, innerHeight - tooltip.offsetHeight);
  tooltip.style.left = place(clientX + 12, innerWidth - tooltip.offsetWidth);
}

function showTimeline(data, colours) {
  byId("timeline").hidden = !data.tracks.length;
  if (!data.tracks.length) return;
  byId("rows").style.height = `${data.tracks.length * ROW}px`;
  for (const [name, colour] of colours.legend)
    byId("legend").append(element("span", "", swatch(colour), name));
  const view = new Timeline(data, colours);
  const plot = byId("plot");
  const redraw = () => view.zoom(1);
  const showWhole = () => view.show(data.begin, Infinity);
  const keys = {
    "+": () => view.zoom(0.5),
    "=": () => view.zoom(0.5),
    "-": () => view.zoom(2),
    ArrowLeft: () => view.pan(-100),
    ArrowRight: () => view.pan(100),
    0: showWhole,
  };
  byId("whole").onclick = showWhole;
  byId("scroller").onscroll = redraw;
  new ResizeObserver(redraw).observe(byId("scroller"));
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
  plot.onkeydown = (e) => e.ctrlKey || e.metaKey || keys[e.key]?.();
  plot.onpointerdown = (e) => plot.setPointerCapture(e.pointerId);
  plot.onpointerleave = (e) => showTooltip(data, undefined, e);
  plot.onpointermove = (e) => {
    if (e.buttons) view.pan(-e.movementX);
    showTooltip(data, e.buttons ? undefined : view.eventAt(e), e);
  };
  plot.ondblclick = (e) => {
    const at = view.eventAt(e);
    if (at === undefined) return;
    const time = data.events[at + DURATION];
    view.show(data.events[at + BEGIN] - 0.02 * time, 1.04 * time);
  };
  plot.addEventListener("wheel", (e) => {
    if (e.offsetX < GUTTER) return; // Over the names, the wheel scrolls through the ranks.
    e.preventDefault();
    const pixels = e.deltaMode ? 30 : 1;
    if (Math.abs(e.deltaX) > Math.abs(e.deltaY)) view.pan(e.deltaX * pixels);
    else view.zoom(Math.exp((e.deltaY * pixels) / 300), view.timeAt(e.offsetX));
    showTooltip(data, undefined, e);
  }, { passive: false });
}
