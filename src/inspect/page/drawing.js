// Draws the tree. dagre lays out each open scope by itself, which is then one box in its parent.
// The model's text only ever enters the page as text nodes.

const CHARACTER_WIDTH = 6.7;
const LINE_HEIGHT = 14;
const PADDING = 8;
const MAX_LINE = 44;
const MAX_SOURCES = 5;

const canvas = document.getElementById("canvas");
const svg = document.getElementById("graph");
let zoom = 1;

/** To three digits, such as "25.6 MB". */
function amount(value, unit) {
  const step = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), 5);
  return `${Number((value / 1000 ** step).toPrecision(3))} ${["", ..."kMGTP"][step]}${unit}`;
}

function timeOf(item) {
  return `${item.us.toFixed(1)} µs, ${((100 * item.us) / (root.us || 1)).toFixed(1)}%`;
}

function shortened(line) {
  const half = MAX_LINE / 2;
  return line.length > MAX_LINE ? `${line.slice(0, half - 1)}…${line.slice(-half)}` : line;
}

function kernelLines(kernel) {
  const scope = kernel.name.slice(0, -kernel.label.length);
  const fused = kernel.sources.slice(1).map((name) => `+ ${name.replace(scope, "")}`);
  const rest = fused.length > MAX_SOURCES ? fused.splice(MAX_SOURCES - 1) : [];
  return [
    kernel.label,
    ...fused,
    rest.length > 0 && `+ ${rest.length} more`,
    kernel.description,
    [kernel.precision, kernel.layout, timeOf(kernel)].filter(Boolean).join(" · "),
  ];
}

function linesOf(item) {
  if (item.isOpen) {
    return [`▾ ${item.label}`];
  }
  if (item.children) {
    const size = `${item.count} ${inspection.is_engine ? "kernels" : "nodes"}`;
    const work = item.operations > 0 && amount(item.operations, "FLOP");
    const cost = inspection.is_engine ? timeOf(item) : work;
    return [`▸ ${item.label}`, cost ? `${size} · ${cost}` : size];
  }
  return item.tactic ? kernelLines(item) : [item.label, `${item.op} ${item.types[0] ?? ""}`];
}

/** Gives an item its lines and its size, and the children of an open scope their places. */
function layOut(item) {
  item.lines = linesOf(item).filter(Boolean).map(shortened);
  item.width = Math.max(...item.lines.map((line) => line.length)) * CHARACTER_WIDTH + 2 * PADDING;
  item.height = item.lines.length * LINE_HEIGHT + PADDING;
  if (!item.isOpen || item.children.length === 0) {
    return;
  }
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 16, edgesep: 6, ranksep: 26, marginx: 14, marginy: 12 });
  item.children.forEach((child, place) => {
    if (!child.lines) {
      layOut(child);
    }
    graph.setNode((child.key = String(place)), { width: child.width, height: child.height });
  });
  item.edges.forEach((targets, source) => {
    targets.forEach((target) => graph.setEdge(source.key, target.key, {}));
  });
  dagre.layout(graph);
  item.layout = graph;
  item.width = Math.max(item.width, graph.graph().width);
  item.height += graph.graph().height;
}

function addShape(parent, tag, attributes) {
  const shape = parent.appendChild(document.createElementNS(svg.namespaceURI, tag));
  Object.entries(attributes).forEach(([name, value]) => shape.setAttribute(name, value));
  return shape;
}

/** A curve from the first point to the last, which the others pull at. */
function curveThrough(points) {
  const bends = points.slice(1, -1).map(({ x, y }, place) => {
    const next = points[place + 2];
    return `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  });
  return `M${points[0].x},${points[0].y}${bends.join("")}L${points.at(-1).x},${points.at(-1).y}`;
}

function classesOf(item) {
  const cost = inspection.is_engine ? "us" : "operations";
  const classes = {
    scope: item.children,
    open: item.isOpen,
    port: ["Placeholder", "input", "output"].includes(item.op) || (!item.tactic && outputNames.has(item.name)),
    heavy: !item.isOpen && item[cost] > root[cost] / 20,
    unsupported: !item.isOpen && item.isUnsupported,
  };
  return Object.keys(classes).filter((name) => classes[name]).join(" ");
}

function drawChildren(scope, group) {
  const graph = scope.layout;
  for (const edge of graph.edges()) {
    const d = curveThrough(graph.edge(edge).points);
    addShape(group, "path", { class: "edge", d, "marker-end": "url(#arrow)" });
  }
  for (const child of scope.children) {
    const { x, y } = graph.node(child.key);
    const transform = `translate(${x - child.width / 2},${y - child.height / 2})`;
    drawItem(child, addShape(group, "g", { class: classesOf(child), transform }));
  }
}

function drawItem(item, group) {
  item.shape = group;
  const box = addShape(group, "rect", { width: item.width, height: item.height, rx: 5 });
  addShape(box, "title", {}).textContent = item.name ?? item.label;
  box.onclick = () => (item.children ? toggle(item) : select(item));
  item.lines.forEach((line, place) => {
    const attributes = { x: PADDING, y: (place + 1) * LINE_HEIGHT, class: place ? "" : "title" };
    addShape(group, "text", attributes).textContent = line;
  });
  if (item.isOpen) {
    const { width, height } = item.layout.graph();
    const transform = `translate(${(item.width - width) / 2},${item.height - height})`;
    drawChildren(item, addShape(group, "g", { transform }));
  }
}

function setZoom(value) {
  const centre = [
    (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth,
    (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight,
  ];
  zoom = Math.min(Math.max(value, 0.02), 3);
  svg.setAttribute("viewBox", `0 0 ${root.width} ${root.height}`);
  svg.setAttribute("width", root.width * zoom);
  svg.setAttribute("height", root.height * zoom);
  canvas.scrollLeft = centre[0] * canvas.scrollWidth - canvas.clientWidth / 2;
  canvas.scrollTop = centre[1] * canvas.scrollHeight - canvas.clientHeight / 2;
}

function draw() {
  layOut(root);
  svg.replaceChildren();
  const marker = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto" };
  const arrow = addShape(svg, "marker", { ...marker, markerWidth: 7, markerHeight: 7 });
  addShape(arrow, "path", { class: "arrow", d: "M0,0L8,4L0,8z" });
  if (root.layout) {
    drawChildren(root, addShape(svg, "g", { transform: `translate(0,${LINE_HEIGHT})` }));
  }
  setZoom(zoom);
}

/** The scopes around it must then be laid out again. */
function setOpen(scope, isOpen) {
  scope.isOpen = isOpen;
  pathTo(scope).forEach((item) => (item.lines = null));
}

/** The scope's title stays where it is on the screen. */
function toggle(scope) {
  const before = scope.shape.getBoundingClientRect();
  setOpen(scope, !scope.isOpen);
  draw();
  const after = scope.shape.getBoundingClientRect();
  canvas.scrollBy(after.x + after.width / 2 - before.x - before.width / 2, after.y - before.y);
}

/** Brings a node into view, or for a hidden one the first that reads it. */
function reveal(node) {
  while (node?.isHidden) {
    node = node.readers[0];
  }
  if (node) {
    pathTo(node.parent).filter((scope) => !scope.isOpen).forEach((scope) => setOpen(scope, true));
    draw();
    node.shape.classList.add("selected");
    node.shape.scrollIntoView({ block: "center", inline: "center" });
  }
}

/** Opens the largest scopes, until there is something to see. */
function drawOverview() {
  const shown = [root];
  while (shown.length < 8) {
    const closed = shown.filter((item) => item.children && !item.isOpen);
    const scope = closed.sort((left, right) => right.count - left.count)[0];
    if (!scope) {
      break;
    }
    setOpen(scope, true);
    shown.push(...scope.children);
  }
  draw();
  setZoom(Math.min(Math.max((canvas.clientWidth - 20) / root.width, 0.7), 1));
  canvas.scrollTop = 0;
  root.children[0]?.shape.scrollIntoView({ block: "nearest", inline: "nearest" });
}

document.getElementById("smaller").onclick = () => setZoom(zoom / 1.3);
document.getElementById("larger").onclick = () => setZoom(zoom * 1.3);
document.getElementById("fit").onclick = () =>
  setZoom(Math.min(canvas.clientWidth / root.width, canvas.clientHeight / root.height, 1));

canvas.addEventListener("wheel", (event) => {
  if (event.ctrlKey) {
    event.preventDefault();
    setZoom(zoom * Math.exp(-event.deltaY / 300));
  }
}, { passive: false });

// A drag pans, and is no click.
let dragged = 0;
canvas.onpointerdown = () => (dragged = 0);
canvas.onpointermove = (event) => {
  if (event.buttons === 1) {
    dragged += Math.hypot(event.movementX, event.movementY);
    canvas.scrollBy(-event.movementX, -event.movementY);
  }
};
canvas.addEventListener("click", (event) => dragged > 4 && event.stopPropagation(), true);

drawOverview();
