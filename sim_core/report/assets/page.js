// Starts the page: its sections' figures and pictures, a link to each section, and the transcripts.
"use strict";

function setUp(section) {
  setUpFigures(section);
  section.querySelectorAll(".gallery").forEach(setUpGallery);
  section.querySelectorAll(".latest").forEach(showLatest);
}

function listSections() {
  const bar = document.querySelector("nav .column");
  const links = [...document.querySelectorAll("main > section")].map(
    (section) =>
      [...bar.children].find(({ hash }) => hash === `#${section.id}`) ??
      link("", `#${section.id}`, section.dataset.name ?? section.querySelector("h2").textContent),
  );
  arrange(bar, links);
}

function start() {
  document.querySelectorAll("main > section").forEach(setUp);
  listSections();
  const nav = document.querySelector("nav");
  new ResizeObserver(() => document.documentElement.style.setProperty("--nav", `${nav.offsetHeight}px`)).observe(nav);
  const holder = document.getElementById("browser");
  if (!holder) return;
  const [sample, isLive] = [dataOf(holder), Boolean(document.getElementById("progress"))];
  const browser = new TranscriptBrowser(sample.runs, isLive ? served : heldIn(sample));
  if (isLive) follow(browser);
}

start();
