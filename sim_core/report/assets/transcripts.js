// The transcript browser. All that users and models wrote enters the page as text nodes.
"use strict";

const PAGE = 8;
const PLAIN_PAGE = 20; // Where nobody called a model, a turn is one line.
const PROMPT_LINES = 4;

function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const unless = (status) => (status === "ok" ? null : status);

function rowsOf(table) {
  const columns = Object.entries(table ?? {});
  return table?.run.map((_, at) => Object.fromEntries(columns.map(([name, values]) => [name, values[at]]))) ?? [];
}

// Returns one entry per run, step and thread. A thread of one turn stays with those in no thread.
function conversationsOf({ runs, tables }) {
  const rows = rowsOf(tables.turns).sort((a, b) => a.run - b.run || a.step - b.step || a.turn - b.turn);
  const keyOf = ({ run, step }, thread) => `${run} ${step} ${thread}`;
  const lengths = new Map();
  for (const row of rows) lengths.set(keyOf(row, row.thread), (lengths.get(keyOf(row, row.thread)) ?? 0) + 1);
  const found = new Map();
  for (const row of rows) {
    const key = keyOf(row, lengths.get(keyOf(row, row.thread)) > 1 ? row.thread : 0);
    if (!found.has(key)) found.set(key, { run: row.run, step: row.step, agent: -2, speakers: [], names: new Set(), parts: [], text: "" });
    const { speakers, names, parts } = found.get(key);
    names.add(row.name);
    const group = runs[row.run].agents[row.agent]?.split("\n")[0];
    const who = row.agent === null ? "The world's model" : `Agent ${row.agent}${group ? ` (${group})` : ""}`;
    if (!speakers.includes(row.agent ?? -1)) speakers.push(row.agent ?? -1);
    parts.push([who, row.answer, unless(row.status), row.prompt, row.name, speakers.indexOf(row.agent ?? -1)]);
    found.get(key).text += `${row.prompt}\n${row.answer}\n`;
  }
  return [...found.values()];
}

// Returns one turn per run, step and agent. Its parts are [label, text, status unless it is ok].
function turnsOf({ runs, tables }) {
  const turns = new Map();
  const each = (table, partsOf) => {
    for (const row of rowsOf(tables[table])) {
      const { run, step, agent } = row;
      const key = `${run} ${step} ${agent}`;
      if (!turns.has(key)) turns.set(key, { run, step, agent: agent ?? -1, parts: [] });
      const turn = turns.get(key);
      turn.parts.push(...partsOf(row, turn));
    }
  };
  each("calls", (call, turn) => {
    // A later call repeats the conversation so far.
    const repeated = turn.earlier?.find((text) => call.prompt.startsWith(text))?.length ?? 0;
    turn.earlier = [`${call.prompt}\n\n[assistant]\n${call.reply}`, call.prompt];
    const said = [call.reply, call.tool_calls].filter(Boolean).join("\n");
    return [["Saw", call.prompt.slice(repeated).trim() || call.prompt], ["Said", said || "(nothing)"]];
  });
  each("tool_calls", (use) => [["Used", `${use.tool} ${use.arguments} → ${use.error ?? use.result}`, unless(use.status)]]);
  each("asks", (ask) => [
    ["Asked", ask.instruction],
    ["Code", ask.code ?? "(none)"],
    ["Result", ask.error ?? ask.result ?? "(none)", unless(ask.status)],
  ]);
  each("surveys", (row) => [["Answered", `${row.question}: ${row.answer ?? "(no answer)"}`, unless(row.status)]]);
  each("decisions", ({ action, reward, status }) => {
    if (tables.turns && action === null && reward === null && status === "ok") return [];
    const got = reward === null ? "" : `, for a reward of ${Number(reward.toPrecision(6))}`;
    return [["Did", (action ?? "no action") + got, unless(status)]];
  });
  const ofAgents = [...turns.values()].filter((turn) => turn.parts.length);
  for (const turn of ofAgents) {
    turn.about = runs[turn.run].agents[turn.agent] ?? "";
    turn.text = [turn.about, ...turn.parts.flatMap((part) => part.slice(1))].join("\n");
  }
  const all = [...conversationsOf({ runs, tables }), ...ofAgents];
  return all.sort((a, b) => a.run - b.run || a.step - b.step || a.agent - b.agent);
}

function marked(text, pattern) {
  if (!pattern) return [text];
  return text.split(pattern).map((piece, at) => (at % 2 ? element("mark", "", piece) : piece));
}

function partView([label, text, status], pattern) {
  const block = (words) => element("pre", label.toLowerCase(), ...marked(words, pattern));
  const lines = text.split("\n");
  const cut = label === "Saw" && lines.length > PROMPT_LINES + 1 ? lines.length - PROMPT_LINES : 0;
  const body = element("dd", "", block(lines.slice(cut).join("\n")));
  if (status) body.firstChild.append(element("span", "badge", status));
  if (cut) {
    const earlier = lines.slice(0, cut).join("\n");
    body.prepend(element("details", "", element("summary", "", `${cut} earlier lines`), block(earlier)));
    body.firstChild.open = Boolean(pattern?.test(earlier));
  }
  return [element("dt", "", label), body];
}

function conversationView({ step, speakers, names, parts }, pattern) {
  const speech = ([who, answer, status, prompt, name, seat]) => {
    const label = names.size > 1 ? `${who}, ${name}` : who;
    const asked = element("details", "", element("summary", "", label), element("pre", "", ...marked(prompt, pattern)));
    asked.open = Boolean(pattern?.test(prompt));
    const said = element("pre", "said", ...marked(answer, pattern));
    if (status) said.append(element("span", "badge", status));
    return element("div", seat % 2 ? "speech other" : "speech", asked, said);
  };
  const agents = speakers.filter((agent) => agent >= 0);
  const few = agents.length > 1 && agents.length <= 5;
  const among = few ? ` of agents ${agents.slice(0, -1).join(", ")} and ${agents.at(-1)}` : "";
  const head = element("div", "", element("b", "", `Step ${step}, a conversation${among}`));
  return element("article", "moment conversation", head, ...parts.map(speech));
}

function turnView(turn, pattern) {
  if (turn.speakers) return conversationView(turn, pattern);
  const who = turn.agent < 0 ? "the experimenter" : `agent ${turn.agent}`;
  const plain = !turn.about.includes("\n");
  const about = element(plain ? "span" : "p", "note about", ...marked(turn.about, pattern));
  const head = element("div", "", element("b", "", `Step ${turn.step}, ${who} `), about);
  return element("article", "moment", head, element("dl", "", ...turn.parts.flatMap((p) => partView(p, pattern))));
}

function browse(browser) {
  const sample = dataOf(browser);
  const turns = turnsOf(sample);
  const size = sample.tables.calls || sample.tables.turns ? PAGE : PLAIN_PAGE;
  const [run, step, agent, search, trouble, tally, back, on, list] = [
    "run", "step", "agent", "search", "trouble", "tally", "back", "on", "moments",
  ].map((id) => document.getElementById(id));
  const valuesOf = (turn, key) => (key === "agent" && turn.speakers) || [turn[key]];
  const offer = (select, key, nameOf) => {
    const values = [...new Set(turns.flatMap((turn) => valuesOf(turn, key)))].sort((a, b) => a - b);
    select.append(...values.map((value) => new Option(nameOf(value), value)));
  };
  offer(run, "run", (at) => sample.runs[at].name);
  offer(step, "step", String);
  offer(agent, "agent", (number) => (number < 0 ? "The experimenter" : `Agent ${number}`));

  function show(first) {
    const words = search.value.trim();
    const pattern = words && new RegExp(`(${words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
    const chosen = Object.entries({ run, step, agent }).filter(([, select]) => select.value !== "");
    const found = turns.filter(
      (turn) =>
        chosen.every(([key, select]) => valuesOf(turn, key).includes(Number(select.value))) &&
        (!trouble.checked || turn.parts.some((part) => part[2])) &&
        (!pattern || pattern.test(turn.text)),
    );
    const shown = found.slice(first, first + size);
    list.replaceChildren();
    shown.forEach((turn, at) => {
      if (turn.run !== shown[at - 1]?.run) {
        const { name, id } = sample.runs[turn.run];
        list.append(element("h3", "", `${name} `, element("span", "note", `run ${id}`)));
      }
      list.append(turnView(turn, pattern || null));
    });
    tally.value = found.length
      ? `${first + 1} to ${first + shown.length} of ${found.length.toLocaleString("en")}`
      : "Nothing on this page matches.";
    back.disabled = first === 0;
    on.disabled = first + size >= found.length;
    back.onclick = () => show(first - size);
    on.onclick = () => show(first + size);
  }
  for (const control of [run, step, agent, search, trouble]) control.oninput = () => show(0);
  show(0);
}

document.querySelectorAll("#browser").forEach(browse);
