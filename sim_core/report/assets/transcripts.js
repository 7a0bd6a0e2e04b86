// The transcript browser. All that users and models wrote enters the page as text nodes.
"use strict";

const PAGE = 10;
const CONTROLS = ["run", "step", "agent", "search", "trouble", "prompts"];

function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  for (const child of children) if (child) made.append(child);
  return made;
}

const link = (className, href, text) => Object.assign(element("a", className, text), { href });
const hashOf = (chosen) => `#${new URLSearchParams(chosen).toString() || "transcripts"}`;
const agentValue = (agent) => (agent === EXPERIMENTER ? "experimenter" : agent);
const badge = (status) => status && element("span", "badge", status);

function marked(text, pattern) {
  const pieces = pattern ? text.split(pattern, 2001) : [text];
  const rest = text.slice(pieces.join("").length);
  return [...pieces.map((piece, at) => (at % 2 ? element("mark", "", piece) : piece)), rest];
}

function fold(label, isOpen, ...content) {
  return Object.assign(element("details", "", element("summary", "", label), ...content), { open: Boolean(isOpen) });
}

function partView(part, filter = {}) {
  const { kind, label, text, status, aside } = part;
  const pattern = filter.pattern && isFound(part, filter) ? filter.pattern : null;
  const labelled = (name, words) => [name && element("span", "label", `${name}: `), ...marked(words, pattern)];
  const message = (role, words) => element("div", "message", element("div", "label", role), ...marked(words, pattern));
  if (kind === "prompt") {
    const messages = (part.messages ?? messagesOf(text)).map(([role, words]) => message(role, words));
    const isReworded = part.reply && readable(part.reply) !== part.reply;
    return fold(label, pattern, ...messages, isReworded && message("the reply, as it came", part.reply));
  }
  if (kind === "reasoning") return fold("Reasoning", pattern, message("", text));
  if (kind === "code") return element("pre", "", ...marked(text, pattern));
  const fields = kind === "said" && !label ? fieldsOf(text) : [[label, text]];
  const lines = fields.map(([name, words]) => element("div", "", ...labelled(name, words)));
  lines.at(-1).append(...[aside && element("span", "label", ` · ${aside}`), badge(status)].filter(Boolean));
  return element("div", kind, ...lines);
}

function conversationView({ run, step, voices }, filter) {
  const speakers = [...new Set(voices.map((voice) => voice.agent))];
  const isMixed = voices.some((voice) => voice.name !== voices[0].name);
  const view = element("article", "moment conversation");
  const agents = speakers.filter((agent) => agent >= 0);
  const among = agents.length > 1 && agents.length <= 5 ? ` of agents ${agents.slice(0, -1).join(", ")} and ${agents.at(-1)}` : "";
  const address = hashOf({ run: run.id, step, agent: agentValue(speakers[0]) });
  view.append(element("div", "", link("place", address, `Step ${step}, a conversation${among}`)));
  for (const { agent, name, parts } of voices) {
    const group = run.agents[agent]?.split("\n")[0];
    const who = agent < 0 ? "The world's model" : `Agent ${agent}${group ? ` (${group})` : ""}`;
    const [behind, said] = [parts.slice(0, -1), parts.at(-1)];
    const isFoundIn = (part) => filter.pattern && isFound(part, filter);
    const isOpen = behind.some((part) => isFoundIn(part) && (part.kind === "prompt" || !isFoundIn(said)));
    const views = behind.map((part) => partView(part, filter));
    views[0].open = true;
    const asked = fold(isMixed ? `${who}, ${name}` : who, isOpen, element("div", "parts", ...views));
    view.append(element("div", speakers.indexOf(agent) % 2 ? "speech other" : "speech", asked, partView(said, filter)));
  }
  return view;
}

function turnView(turn, filter) {
  const { run, step, agent, voices } = turn;
  if (agent === undefined) return conversationView(turn, filter);
  const address = hashOf({ run: run.id, step, agent: agentValue(agent) });
  const place = link("place", address, `Step ${step}, ${agent < 0 ? "the experimenter" : `agent ${agent}`}`);
  const [group, ...persona] = run.agents[agent]?.split("\n") ?? [];
  const traits = element("p", "note about", persona.join("\n"));
  const about = persona.length && (traits.textContent.length > 160 ? fold("Persona", false, traits) : traits);
  const head = element("div", "", place, " ", element("span", "note", group), about);
  return element("article", "moment", head, element("div", "parts", ...voices[0].parts.map((p) => partView(p, filter))));
}

function runView({ id, name, status, error }) {
  const title = element("h3", "", `${name} `, link("", hashOf({ run: id }), `run ${id}`), status !== "done" && badge(status));
  return element("div", "run-head", title, error && element("pre", "alert", error));
}

// The turns that match a filter. `turns` grows with each call of `more`, until it `isComplete`.
class Listing {
  turns = [];
  keys = new Set();
  isComplete = false;

  // `pages` yields `turns` that may match, the `run` that was asked for, or an `excuse`.
  constructor(filter, pages) {
    Object.assign(this, { filter, pages });
  }

  more() {
    this.reading ??= this.pages.next().then(
      ({ value, done }) => this.add(value, done),
      (error) => this.add({ excuse: error.message }, true),
    );
    return this.reading;
  }

  add({ turns = [], ...news }, isComplete) {
    Object.assign(this, news, { isComplete, reading: null });
    for (const turn of turns) {
      if (!this.keys.has(turn.key) && matches(turn, this.filter)) this.turns.push(turn);
      this.keys.add(turn.key);
    }
  }
}

// Returns the source of turns for a file, which holds all that it has.
function heldIn(sample) {
  let turns;
  return async function* (filter) {
    const run = sample.runs.find(({ id }) => id === filter.run);
    if (filter.run && (!run || run.is_left_out)) {
      return { run, excuse: `This file does not hold the turns of run ${filter.run}. “simsweep view” shows every run.` };
    }
    return { run, turns: (turns ??= turnsOf(sample)) };
  };
}

class TranscriptBrowser {
  chosen = {};
  views = new Map();

  constructor(runs, source) {
    const byId = (id) => document.getElementById(id);
    this.source = source;
    this.controls = Object.fromEntries(CONTROLS.map((name) => [name, byId(name)]));
    for (const id of ["transcripts", "tally", "back", "on", "moments"]) this[id] = byId(id);
    this.offer(runs);
    for (const [name, control] of Object.entries(this.controls)) control.oninput = () => this.edited(name);
    this.back.onclick = () => this.turnPage(this.back, -PAGE);
    this.on.onclick = () => this.turnPage(this.on, PAGE);
    addEventListener("popstate", () => this.arrived());
    addEventListener("click", (event) => {
      const target = event.target.closest?.('a[href^="#run="]');
      if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.go(Object.fromEntries(new URLSearchParams(target.hash.slice(1))));
      this.reveal();
    });
    this.arrived();
  }

  offer(runs) {
    const { run: select } = this.controls;
    if (document.activeElement === select) return;
    const nameOf = ({ name, status }) => (status === "done" ? name : `${name} (${status})`);
    select.replaceChildren(new Option("All", ""), ...runs.map((run) => new Option(nameOf(run), run.id)));
    this.fillIn();
  }

  // Each entry of the history keeps its filters, also one whose address names another section.
  arrived() {
    const named = [...new URLSearchParams(location.hash.slice(1))].filter(([name]) => name === "from" || name in this.controls);
    const isLink = !history.state && named.length > 0;
    const chosen = history.state ?? (isLink ? Object.fromEntries(named) : this.chosen);
    history.replaceState(chosen, "");
    this.typingIn = null;
    this.choose(chosen);
    if (isLink) this.reveal();
  }

  // The letters of one word make one entry of the history.
  edited(name) {
    const { type, checked, value } = this.controls[name];
    const { from, ...chosen } = { ...this.chosen, [name]: type === "checkbox" ? (checked ? "true" : "") : value };
    if (!chosen[name]) delete chosen[name];
    this.go(chosen, this.typingIn === name);
    if (type !== "checkbox" && name !== "run") this.typingIn = name;
  }

  turnPage(button, by) {
    if (button.ariaDisabled === "true") return;
    const { from, ...chosen } = this.chosen;
    this.go(this.first + by > 0 ? { ...chosen, from: String(this.first + by) } : chosen);
    if (this.moments.getBoundingClientRect().top < 0) this.moments.parentElement.scrollIntoView();
  }

  go(chosen, replaces = false) {
    this.typingIn = null;
    this.choose(chosen);
    history[replaces ? "replaceState" : "pushState"](chosen, "", hashOf(chosen));
  }

  async reveal() {
    this.transcripts.focus({ preventScroll: true });
    this.transcripts.scrollIntoView();
    await this.showing;
    this.transcripts.scrollIntoView();
  }

  fillIn() {
    const { run } = this.chosen;
    const { run: select } = this.controls;
    if (run && ![...select.options].some((option) => option.value === run)) select.add(new Option(`run ${run}`, run));
    for (const [name, control] of Object.entries(this.controls)) {
      const value = this.chosen[name] ?? "";
      if (control.type === "checkbox") control.checked = Boolean(value);
      else if (control.value !== value) control.value = value;
    }
  }

  choose(chosen) {
    const [{ from, ...filters }, { from: _, ...before }] = [chosen, this.chosen];
    this.chosen = chosen;
    this.first = Math.max(Number.parseInt(from) || 0, 0);
    this.fillIn();
    const isSame = this.listing && hashOf(filters) === hashOf(before);
    if (!isSame) this.views.clear();
    if (!isSame || this.listing.isStale) this.list();
    this.showing = this.show();
  }

  list() {
    const { run = "", step = "", agent = "", search = "", trouble, prompts } = this.chosen;
    const number = (text) => (text.trim() === "" ? null : /^\s*\d{1,9}\s*$/.test(text) ? Number(text) : NaN);
    const isExperimenter = agent && "experimenter".startsWith(agent.toLowerCase());
    const filter = { run, search, step: number(step), agent: isExperimenter ? EXPERIMENTER : number(agent) };
    Object.assign(filter, { trouble: Boolean(trouble), prompts: Boolean(prompts), pattern: patternOf(search) });
    this.listing = new Listing(filter, this.source(filter));
    if ([filter.step, filter.agent].includes(NaN)) this.listing.add({ excuse: "Give steps and agents by their numbers." }, true);
  }

  // For the live view. A full page stays as it is under the reader's eyes, until it is turned.
  catchUp() {
    const isRead = this.listing.turns.length > this.first + PAGE && this.moments.getBoundingClientRect().top < innerHeight;
    this.listing.isStale = true;
    if (!isRead && this.moments.ariaBusy === "false") {
      this.list();
      this.showing = this.show(false);
    }
  }

  async show(asItComes = true) {
    const { listing, chosen } = this;
    this.moments.ariaBusy = true;
    while (!listing.isComplete && listing.turns.length <= this.first + PAGE) {
      await listing.more();
      if (listing !== this.listing || chosen !== this.chosen) return;
      if (asItComes && !listing.isComplete) this.draw();
    }
    if (this.first >= listing.turns.length) this.first = Math.max(Math.ceil(listing.turns.length / PAGE) - 1, 0) * PAGE;
    this.draw();
    this.moments.ariaBusy = false;
    if (listing.isStale) this.catchUp();
  }

  draw() {
    const { first, listing: { turns, run, filter, isComplete, excuse } } = this;
    const shown = turns.slice(first, first + PAGE);
    const [before, views] = [this.views, new Map()];
    // What has not changed is kept, with its folds and its focus.
    const add = (key, content, make) => {
      const [old, signature] = [before.get(key), JSON.stringify(content, (name, value) => (name === "words" ? undefined : value))];
      const view = old?.signature === signature ? old.view : make();
      if (old && view !== old.view) carryOver(old.view, view);
      views.set(key, { signature, view });
    };
    const addRun = (of) => add(of.id, [of.status, of.error], () => runView(of));
    if (run) addRun(run);
    for (const turn of shown) {
      if (!views.has(turn.run.id)) addRun(turn.run);
      add(turn.key, [turn.voices, turn.run.agents[turn.agent]], () => turnView(turn, filter));
    }
    this.views = views;
    arrange(this.moments, [...views.values()].map(({ view }) => view));

    const hasNext = turns.length > first + PAGE;
    const total = `${isComplete ? "" : "at least "}${turns.length.toLocaleString("en")}`;
    const range = shown.length ? `${first + 1} to ${first + shown.length} of ${total}` : "";
    const nothing = Object.keys(this.chosen).some((name) => name !== "run") ? "Nothing matches." : "No turn is recorded.";
    const tally = excuse ?? (isComplete || hasNext ? range || nothing : `Searching… ${range}`);
    if (this.tally.value !== tally) this.tally.value = tally;
    // Not `disabled`, which would take the keyboard's focus away.
    this.back.ariaDisabled = first === 0;
    this.on.ariaDisabled = !hasNext;
  }
}

// Puts `fresh` in the place of `old`, with the same folds open, tabs chosen and part in focus.
function carryOver(old, fresh, setUp = () => {}) {
  const twins = (selector) => {
    const others = fresh.querySelectorAll(selector);
    return [...old.querySelectorAll(selector)].slice(0, others.length).map((one, at) => [one, others[at]]);
  };
  const focused = twins("a, button, summary").find(([one]) => one === document.activeElement);
  old.replaceWith(fresh);
  setUp(fresh);
  for (const [one, twin] of twins("details")) twin.open = one.open;
  for (const [one, twin] of twins(".tabs button")) if (one.ariaPressed === "true") twin.click();
  focused?.[1].focus({ preventScroll: true });
}

// Gives `parent` these children. It moves none that is in its place, which would lose the focus.
function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at] ?? null));
}
