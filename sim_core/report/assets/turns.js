// Makes turns out of the tables' rows, and decides which of them match a search.
//
// A turn is one agent's part in a step, or a conversation. It has `voices`, each with its agent and
// its `parts`. A part has a `kind` and a `text`, and may have a `label` and a `status` of trouble.
"use strict";

const EXPERIMENTER = -1;
const QUOTES = ['"\u201c\u201d\u201e', "'\u2018\u2019"]; // A phone types the curly ones.

const troubleIn = (status) => (status === "ok" || status === "skipped" ? null : status?.replace("_", " "));

function rowsOf(table) {
  const columns = Object.entries(table ?? {});
  const row = (_, at) => Object.fromEntries(columns.map(([name, values]) => [name, values[at]]));
  return table?.run_id.map(row) ?? [];
}

function inWords(value, isInside = false) {
  if (value === null || typeof value !== "object") return String(value);
  const isList = Array.isArray(value);
  const items = Object.entries(value).map(([key, item]) => (isList ? "" : `${key}: `) + inWords(item, true));
  return isInside || !items.length ? `(${items.join(", ")})` : items.join(", ");
}

// Returns a text as [name, words] for each field if it is a JSON object, and otherwise whole.
function fieldsOf(text) {
  const asWritten = (_, value, context) => (typeof value === "number" && context?.source) || value;
  const bare = text.trim().replace(/^```(?:json)?\s*|```$/g, "");
  if (!/^[{[]/.test(bare)) return [["", text]];
  try {
    const value = JSON.parse(bare, asWritten);
    if (Array.isArray(value) || !Object.keys(value).length) return [["", inWords(value)]];
    const fields = Object.entries(value).map(([name, item]) => [name, inWords(item)]);
    if (Object.keys(value).join() === "tool,arguments") return [["Calls", value.tool + inWords(value.arguments ?? {}, true)]];
    const isSpeech = (name) => typeof value[name] === "string" && (name === "say" || name === "answer");
    return fields.map(([name, words]) => [isSpeech(name) && /\s/.test(words) ? "" : name, words]);
  } catch {
    return [["", text]];
  }
}

const readable = (text, between = "\n") =>
  fieldsOf(text).map(([name, words]) => (name ? `${name}: ${words}` : words)).join(between);

const toolUse = (name, values) => `${name}(${values === "{}" ? "" : readable(values ?? "", ", ")})`;

// Returns a prompt's messages as [role, text].
function messagesOf(prompt) {
  const [before, ...pieces] = prompt.split(/(?:^|\n\n)\[(system|user|assistant|tool)\](?:\n|$)/);
  const messages = pieces.flatMap((role, at) => (at % 2 ? [] : [[role, pieces[at + 1]]]));
  return before ? [["", before], ...messages] : messages;
}

function replyParts({ reasoning, reply, tool_calls, provider_error }) {
  const uses = JSON.parse(tool_calls?.includes(" characters left out]\n") ? "[]" : (tool_calls ?? "[]"));
  return [
    reasoning && { kind: "reasoning", text: reasoning },
    (reply || !tool_calls) && { kind: "said", text: reply || "(nothing)" },
    ...uses.map((use) => ({ kind: "said", label: "Calls", text: toolUse(use.name, use.arguments) })),
    provider_error && { kind: "deed", label: "The provider", text: provider_error },
  ].filter(Boolean);
}

// Returns one agent's calls in a step as exchanges. A repair or a tool's result goes on with one.
function exchangesOf(calls) {
  const exchanges = [];
  for (const call of calls) {
    const { purpose, prompt, reply } = call;
    let exchange = exchanges.findLast((one) => one.purpose === purpose && prompt.startsWith(`${one.latest}\n\n`));
    if (exchange) {
      const added = messagesOf(prompt.slice(exchange.latest.length));
      const messages = added.slice(added[0]?.[0] === "assistant" ? 1 : 0);
      const text = messages.map(([, words]) => words).join("\n");
      exchange.parts.push({ kind: "prompt", label: `Then: ${text.split("\n")[0].slice(0, 160)}`, text, messages, reply });
    } else {
      const label = purpose === "decide" || purpose === "survey" ? "Prompt" : `Prompt (${purpose})`;
      exchange = { purpose, prompt, parts: [{ kind: "prompt", label, text: prompt, reply }] };
      exchanges.push(exchange);
    }
    exchange.latest = prompt;
    exchange.parts.push(...replyParts(call));
  }
  return exchanges;
}

// Takes the exchange in which `question` was put out of `exchanges`, and returns its parts.
function takeExchange(exchanges, purpose, question) {
  const some = exchanges.filter((one) => one.purpose === purpose);
  const taken = some.find((one) => one.prompt.includes(question)) ?? (purpose === "survey" ? null : some[0]);
  return taken ? exchanges.splice(exchanges.indexOf(taken), 1)[0].parts : [];
}

function deedsOf({ exchanges, tool_calls = [], asks = [], surveys = [], decisions = [] }, isTalking) {
  const deed = (label, text, status) => ({ kind: "deed", label, text, status: troubleIn(status) });
  const answers = surveys.flatMap(({ question, wording, answer, status }) => [
    { kind: "asked", text: wording ?? question },
    ...takeExchange(exchanges, "survey", wording),
    deed(`Answer to ${question}`, answer ?? "(none)", status),
  ]);
  const isBusy = isTalking || exchanges.length > 0 || tool_calls.length > 0;
  const actions = decisions
    .filter(({ action, reward, status }) => !isBusy || action !== null || reward !== null || status !== "ok")
    .map(({ action, reward, status }) => ({
      ...deed("Did", action === null ? "nothing" : readable(action, ", "), status),
      aside: reward === null ? "" : `reward ${Number(reward.toPrecision(6))}`,
    }));
  const isAfter = ({ purpose }) => purpose === "judge" || purpose === "survey";
  return [
    ...exchanges.filter((one) => !isAfter(one)).flatMap((one) => one.parts),
    ...tool_calls.map((use) =>
      deed("Used", `${toolUse(use.tool, use.arguments)} → ${use.error ?? readable(use.result ?? "", ", ")}`, use.status),
    ),
    ...asks.flatMap((ask) => [
      deed("Asked", ask.instruction),
      { kind: "code", text: ask.code ?? "(no code)" },
      deed("Result", ask.error ?? readable(ask.result ?? "(none)", ", "), ask.status),
    ]),
    ...actions,
    ...answers,
    ...exchanges.filter(isAfter).flatMap((one) => one.parts),
  ];
}

// A thread of one turn, such as a vote, stays with the turns that are in no thread.
function conversationsOf(rows, exchangesAt) {
  rows.sort((a, b) => a.run_id - b.run_id || a.step - b.step || a.turn - b.turn);
  const keyOf = ({ run_id, step }, thread) => `${run_id} ${step} ${thread}`;
  const lengths = new Map();
  for (const row of rows) lengths.set(keyOf(row, row.thread), (lengths.get(keyOf(row, row.thread)) ?? 0) + 1);
  const found = new Map();
  for (const row of rows) {
    const key = keyOf(row, lengths.get(keyOf(row, row.thread)) > 1 ? row.thread : 0);
    if (!found.has(key)) found.set(key, { run_id: row.run_id, step: row.step, firstTurn: row.turn, voices: [] });
    const behind = takeExchange(exchangesAt(row), row.name, row.prompt);
    const asked = behind.length ? behind : [{ kind: "prompt", label: "Prompt", text: row.prompt }];
    const said = { kind: "said", text: row.answer ?? "(no answer)", status: troubleIn(row.status) };
    found.get(key).voices.push({ agent: row.agent ?? EXPERIMENTER, name: row.name, parts: [...asked, said] });
  }
  return [...found.values()];
}

// Returns a sample's turns in order, with each step's conversations first.
function turnsOf({ runs, agents, tables: { turns: talk, ...tables } }) {
  const places = new Map();
  const keyOf = ({ run_id, step, agent }) => `${run_id} ${step} ${agent}`;
  for (const [name, table] of Object.entries(tables)) {
    for (const row of rowsOf(table)) {
      const { run_id, step, agent } = row;
      if (!places.has(keyOf(row))) places.set(keyOf(row), { run_id, step, agent: agent ?? EXPERIMENTER });
      (places.get(keyOf(row))[name] ??= []).push(row);
    }
  }
  for (const place of places.values()) place.exchanges = exchangesOf(place.calls ?? []);
  const turns = conversationsOf(rowsOf(talk), (row) => places.get(keyOf(row))?.exchanges ?? []);
  const held = agents && new Set([EXPERIMENTER, ...agents]); // The others are here only as speakers.
  for (const { run_id, step, agent, ...rows } of places.values()) {
    if (held && !held.has(agent)) continue;
    const parts = deedsOf(rows, Boolean(talk));
    if (parts.length) turns.push({ run_id, step, agent, voices: [{ agent, parts }] });
  }
  turns.sort((a, b) => a.run_id - b.run_id || a.step - b.step || (a.agent ?? -2) - (b.agent ?? -2));
  return turns.map(({ run_id, ...turn }) => {
    const run = runs[run_id];
    return { ...turn, run, key: `${run.id} ${turn.step} ${turn.agent} ${turn.firstTurn}` };
  });
}

// Returns what finds `words` in any case, with any spaces and quotes, escaped or not. It captures the match.
function patternOf(words) {
  const forms = (sign) => {
    const quotes = QUOTES.find((some) => some.includes(sign));
    return quotes ? `\\\\*[${quotes}]` : /\s/.test(sign) ? "\\s+" : `\\${sign}`;
  };
  const source = words.trim().replace(/\s+|[\\^$.*+?()[\]{}|"'\u2018\u2019\u201c-\u201e]/g, forms);
  return source ? new RegExp(`(${source})`, "i") : null;
}

// A prompt repeats what others said before, so it is searched only on request.
function isFound(part, { pattern, prompts }) {
  if (part.kind === "prompt" || part.kind === "asked") return prompts && pattern.test(part.text);
  return pattern.test(part.text) || (part.kind === "said" && pattern.test((part.words ??= readable(part.text))));
}

function matches(turn, filter) {
  const { run, step, agent, trouble, pattern } = filter;
  const passes = (voice) =>
    (agent === null || voice.agent === agent) &&
    (!trouble || voice.parts.some((part) => part.status)) &&
    (!pattern || voice.parts.some((part) => isFound(part, filter)));
  return (!run || turn.run.id === run) && (step === null || turn.step === step) && turn.voices.some(passes);
}
