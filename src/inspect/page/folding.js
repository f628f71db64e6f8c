// Folds the nodes into a tree of scopes. An item of the tree is a node or a scope, and has a label,
// a parent and totals. A scope also has children, and the edges among them.

const inspection = JSON.parse(document.getElementById("inspection").textContent);

/** More children than this are slow to lay out and hard to read. */
const MAX_CHILDREN = 96;

const nodes = inspection.nodes.map((node) => ({ ...node, readers: [] }));
const outputNames = new Set(inspection.outputs.map((output) => output.name));
const neededButUnsupported = new Set(
  inspection.unsupported.filter((entry) => entry.is_needed).map((entry) => entry.op),
);

function pushAt(map, key, value) {
  (map.get(key) ?? map.set(key, []).get(key)).push(value);
}

/** Gives each node its depth, and hides the constants and their copies. A loop is cut anywhere. */
function measureDepths() {
  const pending = [...nodes].reverse();
  while (pending.length > 0) {
    const node = pending.at(-1);
    if (!node.isVisited) {
      node.isVisited = true;
      node.inputs.filter((input) => !input.isVisited).forEach((input) => pending.push(input));
      continue;
    }
    pending.pop();
    node.depth ??= node.inputs.reduce((most, input) => Math.max(most, input.depth + 1 || 0), 0);
    const copies = ["Identity", "ReadVariableOp"].includes(node.op) && node.inputs[0]?.isHidden;
    node.isHidden = (node.op === "Const" || copies) && !outputNames.has(node.name);
  }
}

function makeScope(label, children = []) {
  return { label, children, edges: new Map() };
}

function scopesByName() {
  const root = makeScope("");
  for (const node of nodes.filter((node) => !node.isHidden)) {
    const parts = node.name.split("/").filter((part) => part !== "");
    node.label = parts.pop() ?? node.name;
    let scope = root;
    for (const part of parts) {
      scope.inner ??= new Map();
      if (!scope.inner.has(part)) {
        scope.inner.set(part, makeScope(part));
        scope.children.push(scope.inner.get(part));
      }
      scope = scope.inner.get(part);
    }
    scope.children.push(node);
  }
  return root;
}

/** Joins those that differ only by a number and lie side by side, such as a detector's classes. */
function joinSeries(items) {
  const stemOf = (item) => item.label.replace(/_?\d+(?=\/|$)/, "");
  const series = new Map();
  items.forEach((item) => pushAt(series, `${item.depth} ${stemOf(item)}`, item));
  return [...series.values()].flatMap((members) =>
    members.length < 4 || members.length === items.length
      ? members
      : settle(makeScope(`${stemOf(members[0])} ×${members.length}`, members)),
  );
}

/** Joins neighbours in depth, for a model with no scopes to speak of. */
function joinRuns(items) {
  const sorted = [...items].sort((left, right) => left.depth - right.depth);
  const length = Math.max(Math.ceil(sorted.length / 24), 16);
  const runs = [];
  for (let start = 0; start < sorted.length; start += length) {
    const run = sorted.slice(start, start + length);
    const label = `${run[0].label} … ${run.at(-1).label}`;
    runs.push(run.length === 1 ? run[0] : settle(makeScope(label, run)));
  }
  return runs;
}

/** Finishes a scope whose children are finished. */
function settle(scope) {
  for (const join of [joinSeries, joinRuns]) {
    scope.children = scope.children.length > MAX_CHILDREN ? join(scope.children) : scope.children;
  }
  Object.assign(scope, { count: 0, operations: 0, us: 0, depth: 0 });
  for (const child of scope.children) {
    child.parent = scope;
    scope.count += child.count ?? 1;
    scope.operations += child.operations;
    scope.us += child.us ?? 0;
    scope.depth = Math.max(scope.depth, child.depth);
    scope.isUnsupported ||= child.isUnsupported;
  }
  return scope;
}

/** Finishes an item. A scope with one child gives way to it. */
function fold(item) {
  if (!item.children) {
    return item;
  }
  item.children = item.children.map(fold);
  if (item.children.length !== 1 || item.label === "") {
    return settle(item);
  }
  return Object.assign(item.children[0], { label: `${item.label}/${item.children[0].label}` });
}

/** From the root down to the item. */
function pathTo(item) {
  return item ? [...pathTo(item.parent), item] : [];
}

/** An edge is drawn in the innermost scope that holds both of its ends. */
function addEdge(source, target) {
  const [from, to] = [pathTo(source), pathTo(target)];
  const level = from.findIndex((item, place) => item !== to[place]);
  if (level > 0) {
    const edges = from[level].parent.edges;
    edges.set(from[level], (edges.get(from[level]) ?? new Set()).add(to[level]));
  }
}

for (const node of nodes) {
  node.inputs = node.inputs.map((place) => nodes[place]);
  node.inputs.forEach((input) => input.readers.push(node));
  node.isUnsupported = neededButUnsupported.has(node.op);
}
measureDepths();
const root = fold(scopesByName());
for (const node of nodes.filter((node) => !node.isHidden)) {
  node.inputs.filter((input) => !input.isHidden).forEach((input) => addEdge(input, node));
}
