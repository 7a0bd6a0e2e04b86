// The live view: asks its server for the progress, the findings and the turns.
"use strict";

const POLL_MS = 2000;

async function ask(path, values = {}, headers = {}) {
  const query = new URLSearchParams({ ...values, token: new URLSearchParams(location.search).get("token") });
  const response = await fetch(`${path}?${query}`, { headers }).catch(() => {
    throw new Error("“simsweep view” does not answer, so this page is not being updated.");
  });
  if (response.status >= 400) throw new Error(await response.text());
  return response;
}

// The source of turns, as `heldIn` is for a file.
async function* served({ pattern, ...filter }) {
  const values = Object.fromEntries(Object.entries(filter).filter(([, value]) => value !== null));
  for (let from = {}; ; ) {
    const { samples, run, next } = await (await ask("transcripts", { ...values, ...from })).json();
    const found = { run, turns: samples.flatMap(turnsOf) };
    if (!next) return found;
    yield found;
    from = next;
  }
}

// Calls `use` with what is at `path` whenever that has changed, while the page can be seen.
async function poll(path, use, problems) {
  for (let tag = ""; ; await new Promise((wake) => setTimeout(wake, POLL_MS))) {
    if (document.hidden && tag) continue;
    try {
      const response = await ask(path, {}, { "If-None-Match": tag });
      const parsed = response.ok && new DOMParser().parseFromString(await response.text(), "text/html");
      // Text that the reader has selected must not vanish.
      if (parsed && !isSelecting()) {
        keepingPlace(() => use(parsed));
        tag = response.headers.get("ETag");
      }
      delete problems[path];
    } catch (error) {
      problems[path] = error.message;
    }
    const stale = document.getElementById("stale");
    const text = Object.values(problems)[0] ?? "";
    if (stale.textContent !== text) Object.assign(stale, { textContent: text, hidden: !text });
  }
}

function isSelecting() {
  const { isCollapsed, anchorNode } = getSelection();
  return !isCollapsed && Boolean(anchorNode.parentElement?.closest("section:not(#transcripts)"));
}

// Keeps the section that is being read where it is on the screen, whatever changes above it.
function keepingPlace(change) {
  const sections = [...document.querySelectorAll("main > section")];
  const isInSight = (section) => section.getBoundingClientRect().top < innerHeight;
  const read =
    sections.find((section) => section.id === "transcripts" && section.contains(document.activeElement) && isInSight(section)) ??
    sections.find((section) => section.getBoundingClientRect().bottom > innerHeight / 3);
  const [top, wasScrolled] = [read?.getBoundingClientRect().top, scrollY > 0];
  change();
  const now = read && document.getElementById(read.id);
  if (now && wasScrolled) scrollBy(0, now.getBoundingClientRect().top - top);
}

const markupOf = new WeakMap();

// Returns `fresh` in the page, or the section that is there if that is still the same.
function renewed(fresh) {
  const old = document.getElementById(fresh.id);
  if (old && markupOf.get(old) === fresh.outerHTML) return old;
  markupOf.set(fresh, fresh.outerHTML);
  if (old) {
    carryOver(old, fresh, setUp);
    for (const plot of old.querySelectorAll(".plot")) Plotly.purge(plot);
  } else {
    document.getElementById("transcripts").before(fresh);
    setUp(fresh);
  }
  return fresh;
}

function showLatest(holder) {
  for (const call of dataOf(holder)) {
    const agent = agentValue(call.agent ?? EXPERIMENTER);
    const text = `${call.name}: step ${call.step}, ${call.agent === null ? "the" : "agent"} ${agent}`;
    const said = replyParts(call).filter((part) => part.kind !== "reasoning");
    holder.append(element("div", "", link("note", hashOf({ run: call.run, step: call.step, agent }), text), ...said.map((part) => partView(part))));
  }
}

function follow(browser) {
  const [main, problems] = [document.querySelector("main"), {}];
  // A link to a section is followed once the section is there.
  let awaited = location.hash.slice(1);
  const showProgress = (parsed) => {
    renewed(parsed.getElementById("progress"));
    browser.catchUp();
  };
  const showFindings = (parsed) => {
    document.querySelector("header").replaceWith(parsed.querySelector("header"));
    browser.offer(dataOf(parsed.getElementById("browser")).runs);
    const isKept = (part) => !part.matches("section") || part.matches("#progress, #transcripts");
    const [progress, ...rest] = [...main.children].filter(isKept);
    const findings = [...parsed.querySelector("main").children].filter((part) => !isKept(part));
    arrange(main, [progress, ...findings.map(renewed), ...rest]);
    listSections();
    const section = awaited && document.getElementById(awaited);
    if (section) queueMicrotask(() => section.scrollIntoView());
    awaited = "";
  };
  poll("progress", showProgress, problems);
  poll("findings", showFindings, problems);
}
