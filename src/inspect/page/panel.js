// The side panel: the search, the selected node, and the summary.

const MAX_LISTED = 100;

/** Strings among the children become text nodes. */
function element(tag, children, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves out the rows that have no value. */
function table(rows) {
  const row = (cells) => element("tr", cells.map((cell) => element("td", [String(cell)])));
  return element("table", rows.filter(([, value]) => value).map(row));
}

function section(title, items) {
  const more = items.length > MAX_LISTED ? [`and ${items.length - MAX_LISTED} more`] : [];
  return items.length > 0 ? [element("h2", [title]), ...items.slice(0, MAX_LISTED), ...more] : [];
}

function linkTo(node, text = node.name) {
  const onclick = (event) => {
    event.preventDefault();
    reveal(node);
    select(node);
  };
  return element("a", [text], { href: `#${encodeURIComponent(node.name)}`, onclick });
}

function select(node) {
  if (!node.isHidden) {
    svg.querySelector(".selected")?.classList.remove("selected");
    node.shape.classList.add("selected");
  }
  const links = (others) => others.map((other) => linkTo(other, `${other.name} ${other.types[0] ?? ""}`));
  document.getElementById("details").replaceChildren(
    element("h1", [node.name]),
    table([
      ["op", node.description ?? node.op],
      ["results", node.types.join(", ")],
      ["tactic", node.tactic],
      ["stored as", node.precision],
      ["layout", node.layout],
      ["time", node.tactic && timeOf(node)],
      ["operations", node.operations && amount(node.operations, "FLOP")],
      ["weights", node.weight_bytes && amount(node.weight_bytes, "B")],
    ]),
    ...section("Fused nodes", (node.sources ?? []).map((name) => element("div", [name]))),
    ...section("Reads", links(node.inputs)),
    ...section("Read by", links(node.readers)),
  );
}

function namesOf(node) {
  return [node.name, ...(node.sources ?? [])];
}

function search(query) {
  const holds = (text) => text.toLowerCase().includes(query.toLowerCase());
  const found = query ? nodes.filter((node) => [node.op, ...namesOf(node)].some(holds)) : [];
  const links = found.slice(0, MAX_LISTED).map((node) => linkTo(node, namesOf(node).find(holds)));
  const count = query ? [element("h2", [`${found.length} found`])] : [];
  document.getElementById("matches").replaceChildren(...count, ...links);
}

function showSummary() {
  const { inputs, outputs, operations, activation_bytes, failure, precision_report } = inspection;
  const ports = (list) => list.map((port) => element("div", [`${port.name}: ${port.type || "unknown"}`]));
  const shapes = inspection.measured_inputs.map(({ name, shape }) => `${name}=${shape.join("x")}`);
  const counts = Object.entries(inspection.op_counts).sort((left, right) => right[1] - left[1]);
  const unsupported = inspection.unsupported.map(({ op, nodes: names, is_needed }) =>
    linkTo(nodes.find((node) => node.op === op), `${op} ×${names.length}${is_needed ? "" : ", not needed"}`),
  );
  document.title = inspection.name || inspection.kind;
  document.getElementById("summary").append(
    element("h1", [inspection.name]),
    inspection.kind,
    failure && element("div", [`It cannot be built as it is: ${failure}`], { className: "failure" }),
    ...section("Inputs", ports(inputs)),
    ...section("Outputs", ports(outputs)),
    element("h2", ["Figures"]),
    table([
      ["weights", amount(inspection.weight_bytes, "B")],
      ["at shapes", shapes.join(" ")],
      ["operations", operations === null ? "depend on the inputs' shapes" : amount(operations, "FLOP")],
      ["activations", activation_bytes !== null && amount(activation_bytes, "B")],
      ["kernels' time", root.us && `${root.us.toFixed(1)} µs`],
    ]),
    ...section("Precision", precision_report ? [element("div", [precision_report], { className: "report" })] : []),
    ...section("Unsupported ops", unsupported),
    ...section("Ops", [table(counts)]),
  );
}

/** The address may end in #NAME, to show that node, or in any other text to search for. */
function followAddress() {
  const text = new URLSearchParams(`text=${location.hash.slice(1)}`).get("text");
  const node = text && nodes.find((node) => namesOf(node).includes(text));
  if (node) {
    linkTo(node).click();
  } else {
    search((searchBox.value = text));
  }
}

const searchBox = document.getElementById("search");
searchBox.oninput = () => search(searchBox.value);
searchBox.onkeydown = (event) => {
  if (event.key === "Enter") {
    document.querySelector("#matches a")?.click();
  }
};
window.onhashchange = followAddress;
showSummary();
followAddress();
